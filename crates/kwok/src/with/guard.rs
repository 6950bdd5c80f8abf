//! A shell that ends a command's processes when this one ends, however it ends.

use std::process::Stdio;

use kwok_api::Context as _;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::Result;

/// Its input ends when we do. It is told the command's id only if the command is not in its group.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM USR1 USR2
echo
end() { kill -STOP "$1"; for child in $(pgrep -P "$1"); do end "$child"; done; kill -KILL "$1"; }
while read -r line; do command=$line; done
[ -z "$command" ] || end "$command"
kill -KILL 0
"#;

/// Dropped, it ends its process group, and whatever it [follows](Self::follow).
pub(super) struct Guard(Child);

impl Guard {
    pub(super) async fn start() -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT]).env_remove("command");
        shell.current_dir("/").process_group(0);
        (shell.stdin(Stdio::piped()).stdout(Stdio::piped())).stderr(Stdio::null());
        let mut shell = shell.spawn().context("cannot run /bin/sh")?;
        // Until it says so, a signal for the command would end it too.
        if let Some(mut output) = shell.stdout.take() {
            output.read_u8().await.context("cannot run /bin/sh")?;
        }
        Ok(Self(shell))
    }

    pub(super) fn group(&self) -> i32 {
        self.0.id().unwrap_or_default().cast_signed()
    }

    /// A process outside its group, to end with its descendants.
    pub(super) async fn follow(&mut self, pid: Option<u32>) {
        let line = pid.map(|pid| pid.to_string()).unwrap_or_default() + "\n";
        if let Some(input) = &mut self.0.stdin {
            // It fails only if someone has killed the shell, which is no reason to stop the command.
            let _ = input.write_all(line.as_bytes()).await;
        }
    }

    pub(super) async fn end(mut self) {
        // Waiting closes its input.
        let _ = self.0.wait().await;
    }
}
