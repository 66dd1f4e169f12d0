//! A conversation as one text, by the model's own Jinja template.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};

use crate::Result;
use crate::error::error;

/// A template is a stranger's program. Real ones take some hundreds of instructions a message.
const MOST_INSTRUCTIONS: u64 = 20_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    role: &'static str,
    content: String,
}

impl Message {
    /// Instructions that come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system", content: content.into() }
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user", content: content.into() }
    }

    /// What the model replied, as [`Tokenizer::decode_next`](super::Tokenizer::decode_next) gave it.
    pub fn assistant(content: impl Into<String>) -> Self {
        let mut content = content.into();
        // gpt-oss replies on several channels, and its template takes back only the final one.
        if content.starts_with("<|channel|>") {
            content = content.rsplit_once("<|channel|>final<|message|>").unwrap_or_default().1.into();
        }
        Self { role: "assistant", content }
    }
}

#[derive(Debug)]
pub(super) struct Template {
    pub source: String,
    pub bos_token: Option<String>,
    pub eos_token: Option<String>,
}

impl Template {
    /// The text ends where the model's reply is to start.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let message = |message: &Message| context!(role => message.role, content => message.content.as_str());
        let [bos_token, eos_token] =
            [&self.bos_token, &self.eos_token].map(|token| token.as_deref().map_or(Value::UNDEFINED, Value::from));
        let messages = Value::from_iter(messages.iter().map(message));
        let variables = context!(messages, bos_token, eos_token, tools => (), add_generation_prompt => true);
        // transformers has a tag of its own, which only marks the replies for training.
        let source = self.source.replace(" endgeneration ", " endif ");
        let source = source.replace(" generation %}", " if true %}").replace(" generation -%}", " if true -%}");
        let rendered = environment().and_then(|environment| environment.render_str(&source, variables));
        rendered.map_err(|cause| error!(InvalidInput, "the model's chat template failed: {cause}"))
    }
}

/// What transformers gives a template.
fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MOST_INSTRUCTIONS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // Qwen3-Coder's template counts on Jinja's answer for none.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    let refusal = |reason: String| Error::new(ErrorKind::InvalidOperation, reason);
    environment.add_function("raise_exception", move |reason: String| Err::<Value, _>(refusal(reason)));
    environment.add_function("strftime_now", move |format: String| {
        let mut now = String::new();
        let written = write!(now, "{}", chrono::Utc::now().format(&format));
        written.map(|()| now).map_err(|_| refusal(format!("{format:?} is no format of a date")))
    });
    Ok(environment)
}
