//! JSON as Python and Windows editors write it: with NaN and Infinity, a byte order mark, or in UTF-16.

use serde_json::Value;

use crate::Result;
use crate::error::{ensure, error};

const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub(super) fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

pub(super) fn is_lfs_pointer(text: &str) -> bool {
    text.starts_with("version https://git-lfs")
}

/// An object, in which a number that is not finite is null.
pub(super) fn parse(text: &str) -> Result<Value> {
    ensure!(!is_lfs_pointer(text), InvalidFile, "this is a Git LFS pointer: run `git lfs pull`");
    let strict = replace_numbers(text, |number| if NOT_FINITE.contains(&number) { "null" } else { number }.into());
    match serde_json::from_str(&strict) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(error!(InvalidFile, "this is not a JSON object")),
        Err(cause) => Err(error!(InvalidFile, "this is not valid JSON: {cause}")),
    }
}

/// `text` after `remove` has taken keys out of it. Every number keeps its spelling, which a `Value` can't hold.
#[cfg(not(target_family = "wasm"))]
pub(super) fn without(text: &str, remove: impl FnOnce(&mut Value)) -> Result<String> {
    parse(text)?;
    let mut spellings = Vec::new();
    let mut numbered = parse(&replace_numbers(text, |number| {
        spellings.push(number);
        (spellings.len() - 1).to_string()
    }))?;
    remove(&mut numbered);
    let spelling = |place: &str| place.parse().ok().and_then(|place: usize| spellings.get(place));
    Ok(replace_numbers(&format!("{numbered:#}\n"), |place| spelling(place).unwrap_or(&place).to_string()))
}

fn replace_numbers<'a>(text: &'a str, mut replace: impl FnMut(&'a str) -> String) -> String {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && !"+-.".contains(letter);
    let (mut result, mut in_string) = (String::with_capacity(text.len()), false);
    for piece in text.split_inclusive('"') {
        if in_string {
            result += piece;
            let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
            in_string = backslashes % 2 == 1;
            continue;
        }
        for token in piece.split_inclusive(is_separator) {
            let word = token.trim_end_matches(is_separator);
            if ["", "true", "false", "null"].contains(&word) {
                result += token;
            } else {
                result += &replace(word);
                result += &token[word.len()..];
            }
        }
        in_string = true;
    }
    result
}
