//! The model layer. With its tokenizer it is larger than the whole library, so it is a module of its own.
#![cfg(target_family = "wasm")]

#[path = "../src/bridge.rs"]
mod bridge;

use std::rc::Rc;

use bridge::{Failure, Result, fetch, promise};
use js_sys::{Function, Promise};
use tilemul::model::{self, Message, ModelOptions, Sampling};
use tilemul::{BackendKind, DeviceOptions, ErrorKind};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Source(Rc<model::Source<'static>>);

#[wasm_bindgen]
impl Source {
    pub async fn open(
        names: Vec<String>,
        sizes: Vec<f64>,
        #[wasm_bindgen(unchecked_param_type = "(file: number, start: number, end: number) => Promise<Uint8Array>")]
        read_range: Function,
    ) -> Result<Source> {
        let files: Vec<_> = names.iter().zip(sizes).map(|(name, size)| (name.as_str(), size as u64)).collect();
        let message = |Failure(thrown)| String::from(thrown.unchecked_into::<js_sys::Error>().message());
        let read = async move |file, range| fetch(&read_range, file, range).await.map_err(message);
        Ok(Self(Rc::new(model::Source::ranged(&files, read).await?)))
    }

    pub fn bytes(&self) -> f64 {
        self.0.bytes() as f64
    }

    pub fn format(&self) -> Option<String> {
        self.0.format().map(|format| format.to_string())
    }

    #[wasm_bindgen(unchecked_return_type = "Promise<Tokenizer>")]
    pub fn tokenizer(&self) -> Promise {
        let source = self.0.clone();
        promise(async move { Ok(Tokenizer(model::Tokenizer::read(&source).await?)) })
    }

    /// Modules share no memory, so the model has a device of its own.
    #[wasm_bindgen(unchecked_return_type = "Promise<Model>")]
    pub fn load(
        &self,
        context: Option<usize>,
        #[wasm_bindgen(unchecked_param_type = "(loaded: number) => void")] report: Function,
    ) -> Promise {
        let source = self.0.clone();
        promise(async move {
            let device = DeviceOptions::new().backend(BackendKind::WebGpu).open_async().await?;
            let options = context.into_iter().fold(ModelOptions::new(), ModelOptions::context);
            let progress = |loaded, _| drop(report.call1(&JsValue::NULL, &(loaded as f64).into()));
            Ok(Model(options.load(&device, &source, progress).await?))
        })
    }
}

#[wasm_bindgen]
pub struct Model(model::Model);

#[wasm_bindgen]
impl Model {
    pub fn context(&self) -> usize {
        self.0.context()
    }

    pub fn start(
        &mut self,
        prompt: &[u32],
        temperature: Option<f32>,
        top_k: Option<usize>,
        top_p: Option<f32>,
        seed: u32,
    ) -> Result<()> {
        let usual = Sampling::default();
        let sampling = Sampling {
            temperature: temperature.unwrap_or(usual.temperature),
            top_k: top_k.unwrap_or(usual.top_k),
            top_p: top_p.unwrap_or(usual.top_p),
            seed: seed.into(),
        };
        Ok(self.0.start(prompt, sampling)?)
    }

    #[wasm_bindgen(js_name = nextTokens)]
    pub async fn next_tokens(&mut self, count: usize) -> Result<Vec<u32>> {
        Ok(self.0.next_tokens(count).await?)
    }
}

#[wasm_bindgen]
pub struct Tokenizer(model::Tokenizer);

#[wasm_bindgen]
impl Tokenizer {
    #[wasm_bindgen(js_name = hasChatTemplate)]
    pub fn has_chat_template(&self) -> bool {
        self.0.has_chat_template()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.0.encode(text)?)
    }

    #[wasm_bindgen(js_name = encodeChat)]
    pub fn encode_chat(&self, roles: Vec<String>, contents: Vec<String>) -> Result<Vec<u32>> {
        let message = |(role, content): (&String, String)| match role.as_str() {
            "system" => Ok(Message::system(content)),
            "user" => Ok(Message::user(content)),
            "assistant" => Ok(Message::assistant(content)),
            _ => Err(Failure::new(
                ErrorKind::InvalidInput,
                &format!("a role is system, user or assistant, not {role:?}"),
            )),
        };
        Ok(self.0.encode_chat(&roles.iter().zip(contents).map(message).collect::<Result<Vec<_>>>()?)?)
    }

    #[wasm_bindgen(js_name = isEnd)]
    pub fn is_end(&self, token: u32) -> bool {
        self.0.is_end(token)
    }

    #[wasm_bindgen(js_name = decodeNext)]
    pub fn decode_next(&self, stream: &mut TextStream, token: u32) -> Result<String> {
        Ok(self.0.decode_next(&mut stream.0, token)?)
    }

    #[wasm_bindgen(js_name = decodeRest)]
    pub fn decode_rest(&self, stream: &mut TextStream) -> Result<String> {
        Ok(self.0.decode_rest(&mut stream.0)?)
    }
}

#[wasm_bindgen]
#[derive(Default)]
pub struct TextStream(model::TextStream);

#[wasm_bindgen]
impl TextStream {
    pub fn empty() -> TextStream {
        Self::default()
    }
}
