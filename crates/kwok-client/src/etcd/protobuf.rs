//! The two wire types that etcd's messages use: numbers, and runs of bytes.

const NUMBER: u64 = 0;
const BYTES: u64 = 2;

/// A message under construction.
#[derive(Default)]
pub(crate) struct Message(pub(crate) Vec<u8>);

impl Message {
    pub(crate) fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3 | NUMBER).varint(value)
    }

    pub(crate) fn bytes(self, field: u64, content: impl AsRef<[u8]>) -> Self {
        let content = content.as_ref();
        let mut message = self.varint(field << 3 | BYTES).varint(content.len() as u64);
        message.0.extend_from_slice(content);
        message
    }

    pub(crate) fn fixed(self, field: u64, value: u64) -> Self {
        const FIXED_64: u64 = 1;
        let mut message = self.varint(field << 3 | FIXED_64);
        message.0.extend_from_slice(&value.to_le_bytes());
        message
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A number in a message. One that is left out is 0.
pub fn number(message: &[u8], field: u64) -> u64 {
    let found = fields(message).find(|found| found.0 == field << 3 | NUMBER);
    found.map_or(0, |found| found.1)
}

/// Each occurrence of a string, a blob or a nested message.
pub fn bytes(message: &[u8], field: u64) -> impl Iterator<Item = &[u8]> {
    fields(message).filter_map(move |found| (found.0 == field << 3 | BYTES).then_some(found.2))
}

/// Each field's tag, its number or length, and its bytes.
pub fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u64, u64, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, value) = (varint(&mut rest)?, varint(&mut rest)?);
        let length = match tag & 7 {
            NUMBER => 0,
            BYTES => usize::try_from(value).ok()?,
            _ => return None,
        };
        Some((tag, value, rest.split_off(..length)?))
    })
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let groups = rest.split_off(..=last)?.iter().rev();
    Some(groups.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
