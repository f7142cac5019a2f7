//! CRIU's image files: two magic numbers, and then Protocol Buffers that each follow their length.
//!
//! Records are kept as plain lists of fields, so that editing one loses none that Afloat does not know.

use std::{
    fs,
    io::{BufRead, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Number(u64),
    Bytes(WireType, Vec<u8>),
}

/// Fields by their tags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record(Vec<(u32, Value)>);

impl Record {
    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (tag, kind) = decode_key(&mut bytes).ok()?;
            let len = match kind {
                WireType::Varint => {
                    fields.push((tag, Value::Number(decode_varint(&mut bytes).ok()?)));
                    continue;
                }
                WireType::LengthDelimited => decode_varint(&mut bytes).ok()? as usize,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => return None,
            };
            fields.push((tag, Value::Bytes(kind, bytes.split_off(..len)?.into())));
        }
        Some(Self(fields))
    }

    /// For an image that has other data between its records. None at its end.
    pub fn read_next(image: &mut impl BufRead) -> Result<Option<Self>> {
        if image.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut len = [0; 4];
        image.read_exact(&mut len)?;
        let mut bytes = Vec::new();
        image.take(u32::from_ne_bytes(len).into()).read_to_end(&mut bytes)?;
        Self::decode(&bytes).context("a record in CRIU's image is cut short").map(Some)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (tag, value) in &self.0 {
            match value {
                Value::Number(number) => {
                    encode_key(*tag, WireType::Varint, &mut out);
                    encode_varint(*number, &mut out);
                }
                Value::Bytes(kind, bytes) => {
                    encode_key(*tag, *kind, &mut out);
                    if *kind == WireType::LengthDelimited {
                        encode_varint(bytes.len() as u64, &mut out);
                    }
                    out.extend(bytes);
                }
            }
        }
        out
    }

    /// Zero if it is absent.
    pub fn number(&self, tag: u32) -> u64 {
        let mut numbers = self.0.iter().filter_map(|field| match field {
            (found, Value::Number(number)) if *found == tag => Some(*number),
            _ => None,
        });
        numbers.next_back().unwrap_or(0)
    }

    fn all_bytes(&self, tag: u32) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(move |field| match field {
            (found, Value::Bytes(_, bytes)) if *found == tag => Some(&bytes[..]),
            _ => None,
        })
    }

    /// Empty if it is absent.
    pub fn bytes(&self, tag: u32) -> &[u8] {
        self.all_bytes(tag).last().unwrap_or_default()
    }

    pub fn children(&self, tag: u32) -> impl Iterator<Item = Self> {
        self.all_bytes(tag).filter_map(Self::decode)
    }

    pub fn child(&self, tag: u32) -> Self {
        self.children(tag).last().unwrap_or_default()
    }

    pub fn remove(&mut self, tag: u32) {
        self.0.retain(|(found, _)| *found != tag);
    }

    pub fn set_number(&mut self, tag: u32, number: u64) {
        self.remove(tag);
        self.0.push((tag, Value::Number(number)));
    }

    pub fn set_bytes(&mut self, tag: u32, bytes: &[u8]) {
        self.remove(tag);
        self.0.push((tag, Value::Bytes(WireType::LengthDelimited, bytes.into())));
    }

    pub fn set_child(&mut self, tag: u32, child: &Self) {
        self.set_bytes(tag, &child.encode());
    }

    pub fn edit_children(&mut self, tag: u32, mut edit: impl FnMut(&mut Self)) {
        for (_, value) in self.0.iter_mut().filter(|(found, _)| *found == tag) {
            if let Value::Bytes(_, bytes) = value
                && let Some(mut child) = Self::decode(bytes)
            {
                edit(&mut child);
                *bytes = child.encode();
            }
        }
    }
}

pub struct Image {
    path: PathBuf,
    stored: Vec<u8>,
    pub records: Vec<Record>,
}

pub const MAGIC_LEN: usize = 8;

impl Image {
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name);
        let stored = fs::read(&path).with_context(|| format!("cannot read CRIU's {name}"))?;
        let records = decode_records(&stored).with_context(|| format!("CRIU's {name} is cut short"))?;
        Ok(Self { path, stored, records })
    }

    /// For the images that have only one.
    pub fn into_record(mut self) -> Record {
        self.records.pop().unwrap_or_default()
    }

    pub fn edit(mut self, edit: impl FnMut(&mut Record)) -> Result<()> {
        self.records.iter_mut().for_each(edit);
        self.save()
    }

    pub fn save(self) -> Result<()> {
        let mut edited = self.stored[..MAGIC_LEN].to_vec();
        for record in self.records.iter().map(Record::encode) {
            edited.extend((record.len() as u32).to_ne_bytes());
            edited.extend(record);
        }
        if edited == self.stored { Ok(()) } else { Ok(fs::write(&self.path, edited)?) }
    }
}

fn decode_records(image: &[u8]) -> Option<Vec<Record>> {
    let mut rest = image.get(MAGIC_LEN..)?;
    let mut records = Vec::new();
    while let Some((len, after)) = rest.split_first_chunk() {
        let (record, after) = after.split_at_checked(u32::from_ne_bytes(*len) as usize)?;
        records.push(Record::decode(record)?);
        rest = after;
    }
    Some(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_the_fields_that_it_does_not_know() {
        // Field 1 is 300, field 2 holds {1: 5, 9: "x"}, field 3 has 32 bits, and field 4 has 64.
        let stored = b"\x08\xac\x02\x12\x05\x08\x05\x4a\x01x\x1dabcd\x21abcdefgh";
        let mut record = Record::decode(stored).unwrap();
        assert_eq!(record.encode(), stored);
        record.edit_children(2, |child| child.set_number(1, 6));
        assert_eq!(record.encode(), b"\x08\xac\x02\x12\x05\x4a\x01x\x08\x06\x1dabcd\x21abcdefgh");
        assert_eq!(Record::decode(&stored[..stored.len() - 1]), None);
    }
}
