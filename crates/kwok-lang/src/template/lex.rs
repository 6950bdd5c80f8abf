//! Splits a template into text and actions, and each action into tokens.

use crate::error::{Error, Result, bail};
use crate::go::parse_integer;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

pub(super) enum Item<'s> {
    Text(&'s str),
    Action { line: usize, tokens: Vec<Token<'s>> },
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token<'s> {
    /// A keyword or a function's name.
    Word(&'s str),
    /// With its `$`.
    Variable(&'s str),
    /// A variable, and the `,`, `:=` or `=` after it.
    Target(&'s str, &'s str),
    /// `.name` as an operand, or a lone dot when empty.
    Field(&'s str),
    /// `.name` directly after an operand.
    Chained(&'s str),
    String(String),
    Int(i64),
    Float(f64),
    /// One of `( ) | , := =`.
    Symbol(&'s str),
}

pub(super) fn items(source: &str) -> Result<Vec<Item<'_>>> {
    let mut items = Vec::new();
    let mut rest = source.trim_start();
    let (mut line, mut counted) = (1, 0);
    while let Some((mut text, inside)) = rest.split_once("{{") {
        let offset = source.len() - inside.len();
        line += source[counted..offset].matches('\n').count();
        counted = offset;
        rest = inside;
        if let Some(trimmed) = rest
            .strip_prefix('-')
            .and_then(|after| after.strip_prefix(SPACE))
        {
            (text, rest) = (text.trim_end_matches(SPACE), trimmed);
        }
        items.push(Item::Text(text));
        let action = if rest.starts_with("/*") {
            comment(&mut rest)
        } else {
            action(&mut rest).map(Some)
        };
        items.extend(
            action
                .map_err(|error| error.at_line(line))?
                .map(|tokens| Item::Action { line, tokens }),
        );
    }
    items.push(Item::Text(rest.trim_end()));
    Ok(items)
}

fn comment<T>(rest: &mut &str) -> Result<Option<T>> {
    let Some((_, after)) = rest[2..].split_once("*/") else {
        bail!("unclosed comment")
    };
    *rest =
        after_close(after).ok_or_else(|| Error::new("a comment must end at the closing `}}`"))?;
    Ok(None)
}

fn after_close(text: &str) -> Option<&str> {
    let trimming = text
        .strip_prefix(SPACE)
        .and_then(|text| text.strip_prefix("-}}"));
    trimming
        .map(|after| after.trim_start_matches(SPACE))
        .or_else(|| text.strip_prefix("}}"))
}

fn action<'s>(rest: &mut &'s str) -> Result<Vec<Token<'s>>> {
    let mut tokens = Vec::new();
    let mut spaced = true;
    loop {
        if let Some(after) = after_close(rest) {
            *rest = after;
            return Ok(tokens);
        }
        if let Some(after) = rest.strip_prefix(SPACE) {
            (*rest, spaced) = (after, true);
            continue;
        }
        let follows_operand = !spaced
            && !matches!(
                tokens.last(),
                Some(Token::Symbol("(" | "|" | "," | ":=" | "=") | Token::Target(..))
            );
        let (mut token, length) = token(rest)?;
        if let (Some(&Token::Variable(name)), &Token::Symbol(symbol @ ("," | ":=" | "="))) =
            (tokens.last(), &token)
        {
            tokens.pop();
            token = Token::Target(name, symbol);
        }
        tokens.push(match token {
            Token::Field(name) if follows_operand && !name.is_empty() => Token::Chained(name),
            Token::Symbol(_) | Token::Target(..) => token,
            _ if follows_operand && rest.starts_with('-') => {
                bail!("a name cannot contain `-`; write `index .map \"a-b\"`")
            }
            _ if follows_operand => bail!("a space is missing before `{}`", &rest[..length]),
            _ => token,
        });
        (*rest, spaced) = (&rest[length..], false);
    }
}

/// The token at the start of `text`, and its length.
fn token(text: &str) -> Result<(Token<'_>, usize)> {
    let name_end = |from: usize| {
        text[from..]
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .map_or(text.len(), |at| from + at)
    };
    let Some(first) = text.chars().next() else {
        bail!("unclosed action: `}}}}` is missing")
    };
    Ok(match first {
        '(' | ')' | '|' | ',' | '=' => (Token::Symbol(&text[..1]), 1),
        ':' if text.starts_with(":=") => (Token::Symbol(":="), 2),
        '$' => (Token::Variable(&text[..name_end(1)]), name_end(1)),
        '.' if !text[1..].starts_with(|c: char| c.is_ascii_digit()) => {
            (Token::Field(&text[1..name_end(1)]), name_end(1))
        }
        '`' => match text[1..].split_once('`') {
            Some((raw, _)) => (Token::String(raw.replace('\r', "")), raw.len() + 2),
            None => bail!("unclosed raw string"),
        },
        '"' => quoted(text, '"').map(|(string, length)| (Token::String(string), length))?,
        '\'' => {
            let (string, length) = quoted(text, '\'')?;
            match string.parse::<char>() {
                Ok(character) => (Token::Int(u32::from(character).into()), length),
                Err(_) => bail!("single quotes hold one character; write strings in double quotes"),
            }
        }
        '0'..='9' | '.' | '+' | '-' => number(text)?,
        _ if name_end(0) > 0 => (Token::Word(&text[..name_end(0)]), name_end(0)),
        '}' => bail!("unclosed action: `}}}}` is missing"),
        other => bail!("unexpected `{other}` in an action"),
    })
}

fn number(text: &str) -> Result<(Token<'_>, usize)> {
    let bytes = text.as_bytes();
    let continues = |at: usize| match bytes[at] {
        b'+' | b'-' => matches!(bytes[at - 1], b'e' | b'E'),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_'),
    };
    let length = (1..bytes.len())
        .find(|at| !continues(*at))
        .unwrap_or(bytes.len());
    let digits = &text[..length];
    let float = || {
        digits
            .parse()
            .ok()
            .filter(|_| digits.contains(['.', 'e', 'E']))
            .map(Token::Float)
    };
    match parse_integer(digits).map(Token::Int).or_else(float) {
        Some(token) => Ok((token, length)),
        None if digits.starts_with('-') => {
            bail!("unexpected `{digits}`; read a key that contains `-` with `index .map \"a-b\"`")
        }
        None => bail!("invalid number `{digits}`"),
    }
}

fn quoted(text: &str, quote: char) -> Result<(String, usize)> {
    let mut bytes = Vec::new();
    let mut chars = text[1..].chars();
    loop {
        let character = match chars.next() {
            None | Some('\n') => bail!("unclosed string"),
            Some(c) if c == quote => {
                return Ok((
                    String::from_utf8_lossy(&bytes).into_owned(),
                    text.len() - chars.as_str().len(),
                ));
            }
            Some('\\') => {
                let escape = chars.next().unwrap_or(' ');
                let mut code = |digits, radix| {
                    u32::from_str_radix(&chars.by_ref().take(digits).collect::<String>(), radix)
                        .ok()
                };
                let code = match escape {
                    'x' => code(2, 16),
                    'u' => code(4, 16),
                    'U' => code(8, 16),
                    '0'..='3' => code(2, 8)
                        .zip(escape.to_digit(8))
                        .map(|(low, high)| high * 64 + low),
                    '\\' | '"' | '\'' => Some(escape.into()),
                    _ => "abtnvfr".find(escape).map(|index| 7 + index as u32),
                };
                match code.and_then(char::from_u32) {
                    Some(byte) if matches!(escape, 'x' | '0'..='3') => {
                        bytes.push(byte as u8);
                        continue;
                    }
                    Some(character) => character,
                    None => bail!(
                        "invalid escape `\\{escape}` in a string; raw strings go in backquotes"
                    ),
                }
            }
            Some(c) => c,
        };
        bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
    }
}
