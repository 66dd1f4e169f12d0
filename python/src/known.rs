//! The prepared weights that this thread has used. Laying one out anew would take a third of a call's time.

use std::cell::RefCell;
use std::collections::HashMap;

use tilemul::Prepared;

use crate::devices::Place;

/// More than a model has layers.
const MOST: usize = 4096;

/// A weight's device, stream and address.
pub type Key = (Place, usize, u64);

/// It owns no memory, so it serves whichever weight of this layout and shape is at that address.
pub struct Known {
    pub layout: String,
    pub shape: Vec<usize>,
    pub bytes: usize,
    pub prepared: Prepared,
}

thread_local! {
    static KNOWN: RefCell<HashMap<Key, Known>> = RefCell::default();
}

/// The weight, and its bytes.
pub fn find(key: Key, layout: &str, shape: &[usize]) -> Option<(Prepared, usize)> {
    KNOWN.with_borrow(|all| {
        let known = all.get(&key).filter(|known| known.layout == layout && known.shape == shape)?;
        Some((known.prepared.clone(), known.bytes))
    })
}

pub fn remember(key: Key, known: Known) {
    KNOWN.with_borrow_mut(|all| {
        if all.len() >= MOST {
            all.clear();
        }
        all.insert(key, known);
    });
}
