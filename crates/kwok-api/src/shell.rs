//! Text for a POSIX shell, as dry runs and hints print it. A pasted line means what the program does.

use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

/// One word. Unlike `shlex`, this leaves `--flag=a,b` bare: scripts search dry runs for such lines.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// A path as one word.
pub fn path(path: impl AsRef<Path>) -> String {
    quote(&path.as_ref().to_string_lossy()).into_owned()
}

/// Whole lines that a shell skips, whatever line breaks `text` holds.
pub fn comment(text: impl Display) -> String {
    format!("# {}\n", text.to_string().replace('\n', "\n# "))
}

/// Whole lines that write `content` to a file.
pub fn here_document(file: impl AsRef<Path>, content: &str) -> String {
    let mut end = "EOF".to_owned();
    while content.lines().any(|line| line == end) {
        end.push('_');
    }
    let mark = match content.contains(['$', '`', '\\']) {
        true => "'",
        false => "",
    };
    let content = content.strip_suffix('\n').unwrap_or(content);
    format!(
        "cat <<{mark}{end}{mark} >{}\n{content}\n{end}\n",
        path(file)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_shell_reads_back_what_was_written() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("it's a file");
        for text in [
            "",
            "a b",
            "it's",
            "$HOME `echo x` \\ \"",
            "*",
            "~",
            "#x",
            "a;b",
            "one\nEOF\necho two",
        ] {
            let script = format!(
                "{}{}printf %s {}",
                comment(text),
                here_document(&file, &format!("{text}\n")),
                quote(text)
            );
            let mut shell = std::process::Command::new("sh");
            let output = shell.args(["-ec", &script]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), text, "{script}");
            assert_eq!(std::fs::read_to_string(&file).unwrap(), format!("{text}\n"));
        }
        assert_eq!(quote("--mode=Node,RBAC"), "--mode=Node,RBAC");
    }
}
