//! Reads what users name, up to a limit.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use afloat_model::{
    api::SecretValue,
    units::{KIB, Size},
};
use anyhow::{Context, Result};

/// None if there is more than that, which is then not read.
pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

/// `-` is standard input.
pub fn read_text(path: &Path, limit: Size) -> Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let bytes = read_at_most(source, limit.0)?.with_context(|| format!("this file may have at most {limit}"))?;
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("this is not UTF-8 text; save it in that encoding")
}

pub fn read_secret(path: &Path) -> Result<SecretValue> {
    let text = read_text(path, Size(64 * KIB)).with_context(|| path.display().to_string())?;
    Ok(SecretValue { value: text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into() })
}

pub fn read_certificate(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("the certificate {}", path.display()))
}
