//! Looks over JSON text before a parser, which cannot be interrupted, is given it.

use crate::error::Result;
use crate::limits::{Budget, Cost, ITEM_SIZE, STEP, check_digits, check_size, deeper};

/// Checks the nesting, the size and the length of numbers, and pays for parsing.
/// Says whether every key is a string, which jaq's parser does not insist on.
pub(crate) fn admit(text: &[u8], budget: &Budget) -> Result<bool> {
    budget.pay(Cost::Parse, text.len(), 0)?;
    let (mut depth, mut digits, mut items) = (0, 0, 0);
    let (mut after_string, mut keys_are_strings) = (false, true);
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next() {
        digits = if byte.is_ascii_digit() { digits + 1 } else { 0 };
        check_digits(digits)?;
        budget.spend(digits / 16)?;
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            // jaq takes comments.
            b'#' => {
                bytes.find(|byte| **byte == b'\n');
                continue;
            }
            b'[' | b'{' => depth = deeper(depth)?,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b':' => keys_are_strings &= after_string,
            _ if byte.is_ascii_whitespace() => continue,
            _ => {}
        }
        after_string = byte == b'"';
        if matches!(byte, b'[' | b'{' | b',') {
            items += 1;
            check_size(items * ITEM_SIZE)?;
            budget.spend(if byte == b'{' { STEP } else { STEP / 4 })?;
        }
    }
    Ok(keys_are_strings)
}
