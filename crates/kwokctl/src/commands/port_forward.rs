//! `kwokctl port-forward`

use std::net::IpAddr;

use kwok::Result;
use kwok_api::Context as _;
use tokio::net::{TcpListener, TcpStream};

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One of `kwokctl get components`
    component: String,
    /// The local port (0 picks one) and the component's, by number or name, such as 8443:https
    #[arg(value_name = "LOCAL:PORT", value_parser = parse_ports)]
    ports: (u16, String),
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    address: IpAddr,
}

fn parse_ports(text: &str) -> Result<(u16, String), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(local, port)| Some((local.parse().ok()?, port.to_owned())));
    parsed.ok_or("write it as LOCAL:PORT, such as 8443:https")
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (local, port) = args.ports;
    let target = context.existing().await?.endpoint(&args.component, &port)?;
    if context.dry_run {
        context
            .printer
            .comment(format_args!("Forward port {local} to {target}"));
        return Ok(());
    }
    let listener = (TcpListener::bind((args.address, local)).await).context(format_args!(
        "cannot listen on {} port {local}",
        args.address
    ))?;
    context.printer.info(format_args!(
        "Forwarding from {} to {} port {port}",
        listener.local_addr()?,
        args.component
    ));
    loop {
        let (mut client, _) = listener.accept().await?;
        let printer = context.printer.clone();
        tokio::spawn(async move {
            match TcpStream::connect(target).await {
                // Either side may hang up as it likes.
                Ok(mut server) => {
                    drop(tokio::io::copy_bidirectional(&mut client, &mut server).await)
                }
                Err(error) => printer.warn(format_args!("cannot reach {target}: {error}")),
            }
        });
    }
}
