//! The end of a pause of the controllers.

use kwok_client::{Client, Method, Request, set_aside};

use crate::cluster::Cluster;
use crate::error::Result;

impl Cluster {
    /// Starts the controllers. A restore that was cut short may have left admission rules set aside.
    pub(crate) async fn end_pause(&mut self) -> Result<()> {
        let client = self.client().await?;
        // The rules come back before the controllers, unless the apiserver has to be started too.
        let is_up = client
            .send_raw(Request::raw(Method::GET, "/readyz"))
            .await
            .is_ok();
        let is_back = is_up && put_back(&client).await.is_ok();
        self.resume().await?;
        if !is_back {
            put_back(&client).await?;
        }
        Ok(())
    }
}

async fn put_back(client: &Client) -> Result<usize> {
    set_aside::put_back(client, &client.discover().await?).await
}
