//! Reads the files that users write, and writes manifests that kubectl reads back unchanged.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;

use crate::output;

/// The most that one Kubernetes object holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The bytes of a file, or of standard input for `-`.
pub fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    let size = if path == Path::new("-") {
        read(&mut std::io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    let size = size.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= MAX_FILE_BYTES, "{} is larger than the limit of 1 MiB", path.display());
    Ok(bytes)
}

/// The documents of a YAML or JSON file, less the empty ones.
pub fn read(path: &Path) -> anyhow::Result<Vec<Value>> {
    let documents = decode(&read_bytes(path)?).and_then(|text| parse(&text));
    documents.with_context(|| format!("{} is not valid YAML", path.display()))
}

pub fn parse(text: &str) -> anyhow::Result<Vec<Value>> {
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            anyhow!("{}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// Windows tools write a byte order mark, and PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    match text {
        Some(text) if !text.contains('\0') => Ok(text),
        _ => bail!("its encoding is unknown; save it as UTF-8"),
    }
}

pub fn print(objects: &[Value]) -> anyhow::Result<()> {
    let text = documents(objects)?;
    output::print(text.strip_suffix('\n').unwrap_or(&text))
}

pub fn documents(objects: &[Value]) -> anyhow::Result<String> {
    let document = |object| {
        let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
        Ok(format!("---\n{}", serde_saphyr::to_string_with_options(object, options)?))
    };
    objects.iter().map(document).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text() {
        for text in
            ["no", "1e3", "0777", "null", "~", "", " a", "a: b", "#a", "a\n---\nb: c\n", "*"]
        {
            let object = json!({text: text, "list": [text]});
            assert_eq!(
                parse(&documents(std::slice::from_ref(&object)).unwrap()).unwrap(),
                [object]
            );
        }
    }

    #[test]
    fn files_from_windows_are_read() {
        let utf16: Vec<u8> = "\u{feff}a: é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [&utf16, "\u{feff}a: é\r\n".as_bytes()] {
            assert_eq!(parse(&decode(bytes).unwrap()).unwrap(), [json!({"a": "é"})]);
        }
        assert!(decode(b"a: \xe9").is_err());
    }
}
