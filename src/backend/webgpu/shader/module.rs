//! Joining files of shaders/ into one WGSL module, under a header of constants.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Grid;
use crate::Result;
use crate::error::error;
use crate::format::{Element, Shift};

macro_rules! files {
    ($($folder:literal: [$($name:literal),+],)+) => {
        &[$($(($name, include_str!(concat!("../../../../shaders/", $folder, "/", $name, ".wgsl"))),)+)+]
    };
}

const FILES: &[(&str, &str)] = files! {
    "cast": [
        "cast_arguments", "cast_values", "cast_input", "cast_op", "cast_codes", "cast_scales", "cast_tile", "cast_start",
        "cast_finish"
    ],
    "codecs": ["soft_float", "element", "quads", "halves", "rule"],
    "common": ["header", "launch", "planes", "store", "elementwise"],
    "convert": ["copy", "gather", "blocks", "dequantize", "each_code", "ranges", "scales", "codes"],
    "matmul": ["operand", "work", "epilogue", "reduce", "stage", "tiled", "stream", "matrix", "peaks"],
};

/// A line that starts with `#` is a template statement.
static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    // Only the built-ins in use: the rest would be a tenth of the browser's download.
    let mut templates = Environment::empty();
    templates.add_function("range", minijinja::functions::range);
    templates.add_filter("upper", minijinja::filters::upper);
    templates.set_syntax(SyntaxConfig::builder().line_statement_prefix("#").keep_trailing_newline(true).build()?);
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    FILES.iter().try_for_each(|(name, text)| templates.add_template(name, text))?;
    Ok(templates)
});

const ELEMENTWISE_THREADS: u32 = 128;

/// How a shader uses a plane. A number is the 32-bit words of one load or store: 1, 2 or 4.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in super::super) enum Access {
    Read(u32),
    Write(u32),
    Atomic,
}

/// A storage binding. shaders/common/planes.wgsl declares it, with accessors that start with its name.
#[derive(Clone, Debug)]
pub(in super::super) struct Slot {
    pub name: String,
    element: Element,
    access: Access,
    /// It is written, or lies in a buffer that is.
    pub is_writable: bool,
}

impl Slot {
    fn context(&self) -> Value {
        let (words, unit) = match self.access {
            Access::Atomic => (1, "atomic<u32>".into()),
            Access::Read(1) | Access::Write(1) => (1, "u32".into()),
            Access::Read(words) | Access::Write(words) => (words, format!("vec{words}<u32>")),
        };
        let mode = if self.is_writable { "read_write" } else { "read" };
        json!({ "name": self.name, "element": element_name(self.element), "mode": mode, "unit": unit, "words": words })
    }
}

/// The parts of one shader. Its entry point is `main`.
pub(in super::super) struct Module {
    pub grid: Grid,
    pub slots: Vec<Slot>,
    constants: Map<String, Value>,
    variables: Map<String, Value>,
    files: Vec<&'static str>,
}

impl Module {
    pub fn new(grid: Grid) -> Self {
        let files = vec!["header", "soft_float", "element", "launch", "planes"];
        let mut module = Self { grid, slots: Vec::new(), constants: Map::new(), variables: Map::new(), files };
        module.variable("extensions", [""; 0]).variable("aliases", json!({}));
        module
    }

    /// A module in which each invocation takes `run` neighbouring columns.
    pub fn elementwise(run: u32) -> Self {
        let grid = Grid { tile: [1, run], tiles_per_workgroup: ELEMENTWISE_THREADS, workgroups_per_tile: 1 };
        let mut module = Self::new(grid);
        module.constant("THREADS", ELEMENTWISE_THREADS).constant("RUN", run).include(&["elementwise"]);
        module
    }

    /// A WGSL `const`, which template statements can read too: a `u32`, a `bool`, or another constant's name.
    pub fn constant(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        self.constants.insert(name.into(), value.into());
        self
    }

    /// A value for template statements alone.
    pub fn variable(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        self.variables.insert(name.into(), json!(value));
        self
    }

    pub fn plane(&mut self, name: &str, element: Element, access: Access) -> &mut Self {
        self.slots.push(Slot { name: name.into(), element, access, is_writable: !matches!(access, Access::Read(_)) });
        self
    }

    /// The plane `out`, and `store_quad` to write it. If aligned, its rows start on a multiple of four elements.
    pub fn quad_output(&mut self, element: Element, is_aligned: bool) -> &mut Self {
        let access = if is_aligned { Access::Write(element.bits() / 8) } else { Access::Atomic };
        self.constant("OUT_IS_ALIGNED", is_aligned).constant("OUT_BITS", element.bits());
        self.plane("out", element, access).include(&["store"])
    }

    pub fn include(&mut self, files: &[&'static str]) -> &mut Self {
        for file in files {
            if !self.files.contains(file) {
                self.files.push(file);
            }
        }
        self
    }

    pub fn render(&self) -> Result<String> {
        let failed = |cause: &minijinja::Error| error!(Internal, "a shader template failed: {cause}");
        let literal = |value: &Value| match value {
            Value::String(name) => name.clone(),
            Value::Number(number) => format!("{number}u"),
            other => other.to_string(),
        };
        let mut context = self.variables.clone();
        context.extend(self.constants.clone());
        let header = self.constants.iter().map(|(name, value)| json!([name, literal(value)]));
        context.insert("constants".into(), header.collect());
        context.insert("planes".into(), self.slots.iter().map(Slot::context).collect());

        let context = minijinja::Value::from(Serde(&context));
        let templates = TEMPLATES.as_ref().map_err(failed)?;
        let parts = self.files.iter().map(|file| templates.get_template(file)?.render(context.clone()));
        Ok(parts.collect::<Result<Vec<_>, _>>().map_err(|cause| failed(&cause))?.join("\n"))
    }
}

/// The element's constant in shaders/codecs/element.wgsl.
pub(super) fn element_name(element: Element) -> String {
    element.name().to_uppercase()
}

/// The shift's constant in shaders/codecs/rule.wgsl.
pub(super) fn shift_name(shift: Shift) -> &'static str {
    match shift {
        Shift::None => "NO_SHIFT",
        Shift::Zero => "ZERO_POINT",
        Shift::Offset => "OFFSET",
    }
}
