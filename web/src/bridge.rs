//! Errors, objects, promises and bytes, between Rust and JavaScript. The model's module has this file too.

use std::ops::Range;

use js_sys::{Function, Object, Promise, Reflect, Uint8Array};
use tilemul::ErrorKind;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

/// What to throw: what a callback threw, or an `Error` with the library's message, and its kind in `kind`.
pub struct Failure(pub JsValue);

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(kind: ErrorKind, message: &str) -> Self {
        Self(Object::assign(&js_sys::Error::new(message), &object([("kind", format!("{kind:?}").into())])).into())
    }
}

impl From<tilemul::Error> for Failure {
    fn from(error: tilemul::Error) -> Self {
        Self::new(error.kind(), &error.to_string())
    }
}

impl From<Failure> for JsValue {
    fn from(Failure(thrown): Failure) -> Self {
        thrown
    }
}

pub fn object(properties: impl IntoIterator<Item = (impl AsRef<str>, JsValue)>) -> Object {
    let object = Object::new();
    for (name, value) in properties {
        // Setting a property of a new object can't fail.
        let _ = Reflect::set(&object, &name.as_ref().into(), &value);
    }
    object
}

/// The future owns what it uses, so JavaScript may free a handle while it waits.
pub fn promise<T: Into<JsValue>>(future: impl Future<Output = Result<T>> + 'static) -> Promise {
    wasm_bindgen_futures::future_to_promise(async { Ok(future.await?.into()) })
}

/// A copy in wasm's memory, which is smaller than what JavaScript can hold.
pub fn copy_in(array: &Uint8Array) -> Result<Vec<u8>> {
    let (mut bytes, length) = (Vec::new(), array.length() as usize);
    if bytes.try_reserve_exact(length).is_err() {
        return Err(Failure::new(ErrorKind::OutOfMemory, &format!("{length} bytes don't fit in WebAssembly's memory")));
    }
    bytes.resize(length, 0);
    array.copy_to(&mut bytes);
    Ok(bytes)
}

/// `read_range` takes a file's index, a start and an end, and promises those bytes.
pub async fn fetch(read_range: &Function, file: usize, Range { start, end }: Range<u64>) -> Result<Vec<u8>> {
    let reading = read_range.call3(&JsValue::NULL, &file.into(), &(start as f64).into(), &(end as f64).into());
    let bytes = JsFuture::from(reading.map_err(Failure)?.unchecked_into::<Promise>()).await.map_err(Failure)?;
    copy_in(&bytes.unchecked_into())
}

/// Without this, a panic would say only "unreachable".
#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&format!("a fault in tilemul: {panic}"))));
}
