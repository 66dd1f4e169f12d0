//! Formats as text.

use std::fmt;
use std::str::FromStr;

use super::{Block, Element, Format, Scaling, Shift};
use crate::error::error;
use crate::{Error, Result};

/// Names that formats also print as.
const ALIASES: [(&str, &str); 19] = [
    ("mxfp8", "e4m3-g32-e8m0"),
    ("mxfp8-e5m2", "e5m2-g32-e8m0"),
    ("mxfp4", "e2m1-g32-e8m0"),
    ("nvfp4", "e2m1-g16-e4m3"),
    ("nf4", "nf4-g64"),
    ("q1_0", "binary-g128-f16"),
    ("q2_0", "ternary-g64-f16"),
    ("tq1_0", "base3-g256-f16"),
    ("tq2_0", "ternary-g256-f16"),
    ("q4_1", "uint4-g32-f16-offset"),
    ("q5_0", "int5-g32-f16"),
    ("q5_1", "uint5-g32-f16-offset"),
    ("q2_k", "uint2-g16-uint4-offset"),
    ("q3_k", "int3-g16-int6"),
    ("q4_k", "uint4-g32-uint6-offset"),
    ("q5_k", "uint5-g32-uint6-offset"),
    ("q6_k", "int6-g16-int8"),
    ("iq4_nl", "iq4nl-g32-f16"),
    ("iq4_xs", "iq4nl-g32-int6"),
];

/// These print in full, which is how files of format version 1 name them.
const INPUT_ALIASES: [(&str, &str); 4] =
    [("q4_0", "int4-g32-f16"), ("q8_0", "int8-g32-f16"), ("q8_1", "int8-g32-f16"), ("q8_k", "int8-g256")];

fn default_scale(element: Element) -> Element {
    if element.is_integer() && element.bits() < 8 { Element::Bf16 } else { Element::F32 }
}

fn parse_block(word: &str) -> Option<Block> {
    let number = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?;
    match word {
        "tensor" => Some(Block::Tensor),
        "row" => Some(Block::Row),
        _ => {
            let (rows, cols) = word.strip_prefix('g').map(|cols| ("1", cols)).or_else(|| word.split_once('x'))?;
            Some(Block::Tile { rows: number(rows)?, cols: number(cols)? })
        }
    }
}

fn parse_parts(name: &str) -> Option<(Element, Option<Scaling>)> {
    let words: Vec<&str> = name.split('-').collect();
    let (shift, words) = match words.as_slice() {
        [rest @ .., "zp"] => (Shift::Zero, rest),
        [rest @ .., "offset"] => (Shift::Offset, rest),
        all => (Shift::None, all),
    };
    let index_type = || [Element::U32, Element::I64].into_iter().find(|element| element.name() == name);
    let element = Element::from_name(words.first()?).or_else(index_type)?;
    let (block, scale) = match words[1..] {
        [] if shift == Shift::None && !element.needs_block() => return Some((element, None)),
        [block] => (block, default_scale(element)),
        [block, scale] => (block, Element::from_name(scale)?),
        _ => return None,
    };
    Some((element, Some(Scaling { block: parse_block(block)?, scale, shift })))
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.to_ascii_lowercase();
        let alias = ALIASES.iter().chain(&INPUT_ALIASES).find(|(alias, _)| *alias == lower);
        let (element, scaling) = parse_parts(alias.map_or(&lower, |(_, parts)| parts)).ok_or_else(|| {
            let aliases: Vec<&str> = ALIASES.iter().chain(&INPUT_ALIASES).map(|(alias, _)| *alias).collect();
            error!(
                InvalidInput,
                "unknown format {name:?}: write ELEMENT[-BLOCK][-SCALE][-zp|-offset], as in bf16, int8-row, \
                 int4-g128, int3-g32-f16-zp or e4m3-128x128, or one of {}",
                aliases.join(", ")
            )
        })?;
        Self::new(element, scaling).map_err(|error| error.context(format_args!("format {name:?}")))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Scaling { block, scale, shift }) = self.scaling else {
            return f.pad(self.element.name());
        };
        let block = match block {
            Block::Tensor => "tensor".into(),
            Block::Row => "row".into(),
            Block::Tile { rows: 1, cols } => format!("g{cols}"),
            Block::Tile { rows, cols } => format!("{rows}x{cols}"),
        };
        let scale = if scale == default_scale(self.element) { String::new() } else { format!("-{scale}") };
        let shift = match shift {
            Shift::None => "",
            Shift::Zero => "-zp",
            Shift::Offset => "-offset",
        };
        let name = format!("{}-{block}{scale}{shift}", self.element);
        f.pad(ALIASES.iter().find(|(_, parts)| *parts == name).map_or(&name, |(alias, _)| alias))
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
