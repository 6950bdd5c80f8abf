//! Runs a command on a pseudo-terminal whose size follows the client's.

use std::time::Duration;

use pty_process::{OwnedWritePty, Size};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::process::{self, Launch};
use crate::streams::Input;
use crate::streams::command::{Console, Ending};

/// How long the start waits for the first size, so that the command begins with the right one.
/// A client that has no terminal of its own never sends any.
const FIRST_SIZE: Duration = Duration::from_secs(1);

pub(super) async fn run(launch: Launch, console: Console) -> Ending {
    let (terminal, device) =
        pty_process::open().map_err(|error| format!("cannot open a terminal: {error}"))?;
    let (reader, mut writer) = terminal.into_split();
    let Console {
        mut stdin,
        stdout,
        mut sizes,
        ..
    } = console;
    if let Some(sizes) = &mut sizes
        && let Ok(Some(message)) = tokio::time::timeout(FIRST_SIZE, sizes.next()).await
    {
        resize(&writer, &message);
    }
    let process = launch.on_terminal(device)?;
    let input = async {
        loop {
            tokio::select! {
                Some(keys) = next(&mut stdin) => {
                    if writer.write_all(&keys).await.is_err() {
                        return;
                    }
                }
                Some(message) = next(&mut sizes) => resize(&writer, &message),
                else => return,
            }
        }
    };
    process
        .finish(
            input,
            stdout
                .map(|output| (output, process::source(reader)))
                .into_iter()
                .collect(),
        )
        .await
}

async fn next(input: &mut Option<Input>) -> Option<bytes::Bytes> {
    input.as_mut()?.next().await
}

fn resize(terminal: &OwnedWritePty, message: &[u8]) {
    #[derive(Deserialize)]
    struct Dimensions {
        #[serde(alias = "Width")]
        width: u16,
        #[serde(alias = "Height")]
        height: u16,
    }
    let sizes = serde_json::Deserializer::from_slice(message)
        .into_iter::<Dimensions>()
        .map_while(Result::ok);
    if let Some(size) = sizes.last()
        && let Err(error) = terminal.resize(Size::new(size.height, size.width))
    {
        tracing::debug!("cannot resize a terminal: {error}");
    }
}
