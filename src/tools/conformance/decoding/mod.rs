//! A decoder's ops other than matmul and attention, and recordings of them.

mod append;
mod embed;
mod recording;
mod rope;
mod sample;

use super::case::{Cases, Checked, Stop, expect_all};
use super::matrix::{Grid, index_of};
use super::oracle::decode;
use crate::{Device, ErrorKind, Result, Tensor};

pub(super) fn add(cases: &mut Cases) {
    for add in [embed::add, rope::add, append::add, sample::add, recording::add] {
        add(cases);
    }
}

/// Ids or positions: as one row, or as a column with gaps.
fn token_list(device: &Device, words: &[u32], as_column: bool) -> Result<Tensor> {
    let signed: &[i32] = bytemuck::cast_slice(words);
    if as_column { device.upload(signed, [words.len(), 1]) } else { device.upload(words, [1, words.len()]) }
}

/// An exact value, and how far a result may be from it before it is rounded.
type Within = (f64, f64);

fn expect_within(got: &Grid, expected: &[Within]) -> Checked {
    let element = got.element;
    let value = |at: usize| decode(element, got.codes[at]);
    let is_right = |at: usize| {
        let (exact, slack) = expected[at];
        let [low, high] = [exact - slack, exact + slack].map(|end| decode(element, element.encode(end as f32)));
        (low..=high).contains(&value(at)) || (exact.is_nan() && value(at).is_nan())
    };
    let describe = |at| format!("{:?} is {}, not {}", index_of(got.shape, at), value(at), expected[at].0);
    expect_all(got.codes.len(), is_right, describe)
}

/// The next read of `tensor` has to fail with these `words`.
async fn expect_fault(tensor: &Tensor, words: &str) -> Checked {
    match tensor.to_planes_async().await {
        Err(error) if error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Err(Stop::Wrong(format!("a read did not report {words}"))),
    }
}
