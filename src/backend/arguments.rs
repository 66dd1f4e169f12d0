//! The one description of what a kernel is given: named scalars, and named planes that it reads or writes.
//!
//! The struct in the kernel's language, its bytes, the order between streams and the key of a replay all follow from it.

use super::{PlaneView, View};
use crate::Result;

/// An opaque description of a plane for Hopper's copy engine.
#[derive(Clone, Copy, Default)]
pub(crate) struct TensorMap(pub [u64; 16]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    U32,
    U64,
    F32,
    Plane,
    Tensor,
    TensorMap,
}

/// An argument's name and kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub name: &'static str,
    pub kind: Kind,
}

/// An argument's value. A kernel that is compiled without a plane is given `None` for it.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    /// Of a `u32` or an `f32`.
    Bits32(u32),
    Bits64(u64),
    Plane(Option<&'a PlaneView>),
    Tensor(Option<&'a View>),
    TensorMap(&'a TensorMap),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Usage {
    Read,
    Write,
}

/// A type that a field of [`arguments!`] can have.
pub(crate) trait Argument {
    const KIND: Kind;

    fn value(&self) -> Value<'_>;
}

/// An argument, or a struct of them, that can be made again from the values that it showed.
pub(crate) trait Restore<'a>: Sized {
    fn restore(values: &mut dyn Iterator<Item = Value<'a>>) -> Option<Self>;
}

macro_rules! argument_types {
    ($($type:ty: $kind:ident = |$given:ident| $value:expr, $shown:pat => $restored:expr;)+) => {$(
        impl<'a> Restore<'a> for $type {
            fn restore(values: &mut dyn Iterator<Item = Value<'a>>) -> Option<Self> {
                if let Some($shown) = values.next() { Some($restored) } else { None }
            }
        }

        impl<'a> Argument for $type {
            const KIND: Kind = Kind::$kind;

            fn value(&self) -> Value<'_> {
                let $given = self;
                $value
            }
        }
    )+};
}

argument_types! {
    u32: U32 = |number| Value::Bits32(*number), Value::Bits32(number) => number;
    u64: U64 = |number| Value::Bits64(*number), Value::Bits64(number) => number;
    f32: F32 = |number| Value::Bits32(number.to_bits()), Value::Bits32(bits) => f32::from_bits(bits);
    &'a PlaneView: Plane = |plane| Value::Plane(Some(plane)), Value::Plane(Some(plane)) => plane;
    Option<&'a PlaneView>: Plane = |plane| Value::Plane(*plane), Value::Plane(plane) => plane;
    &'a View: Tensor = |view| Value::Tensor(Some(view)), Value::Tensor(Some(view)) => view;
    Option<&'a View>: Tensor = |view| Value::Tensor(*view), Value::Tensor(view) => view;
    TensorMap: TensorMap = |map| Value::TensorMap(map), Value::TensorMap(map) => *map;
}

pub(crate) type Visitor<'a> = dyn FnMut(Value, Usage) -> Result<()> + 'a;

/// A struct from [`arguments!`].
pub(crate) trait Arguments {
    /// Its name, which a native kernel knows it by.
    fn name() -> &'static str
    where
        Self: Sized;

    fn fields() -> Vec<Field>
    where
        Self: Sized;

    /// Shows `visitor` the value of each of [`Self::fields`] in turn.
    fn visit(&self, visitor: &mut Visitor) -> Result<()>;
}

/// Declares a struct of [`Arguments`]. Each field begins with `read` or `write` for a plane or a tensor, with `value`
/// for anything else, or with `include` for other arguments, whose fields become its own.
macro_rules! arguments {
    (
        $(#[$doc:meta])*
        $visibility:vis struct $name:ident $(<$life:lifetime>)? {
            $($(#[$field_doc:meta])* $role:ident $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $visibility struct $name $(<$life>)? {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $(<$life>)? $crate::backend::Arguments for $name $(<$life>)? {
            fn name() -> &'static str {
                stringify!($name)
            }

            fn fields() -> Vec<$crate::backend::Field> {
                let lists: &[Vec<_>] = &[$($crate::backend::arguments!(@fields $role $field $type)),*];
                lists.concat()
            }

            fn visit(&self, _visitor: &mut $crate::backend::Visitor) -> $crate::Result<()> {
                $($crate::backend::arguments!(@visit $role &self.$field, _visitor)?;)*
                Ok(())
            }
        }

        impl<'kept $(: $life, $life)?> $crate::backend::Restore<'kept> for $name $(<$life>)? {
            fn restore(values: &mut dyn Iterator<Item = $crate::backend::Value<'kept>>) -> Option<Self> {
                let _values = &mut values.map(|value| -> $crate::backend::Value<'_> { value });
                Some(Self { $($field: $crate::backend::Restore::restore(_values)?,)* })
            }
        }
    };
    (@fields include $field:ident $type:ty) => { <$type as $crate::backend::Arguments>::fields() };
    (@fields $role:ident $field:ident $type:ty) => {
        vec![$crate::backend::Field { name: stringify!($field), kind: <$type as $crate::backend::Argument>::KIND }]
    };
    (@visit include $field:expr, $visitor:ident) => { $crate::backend::Arguments::visit($field, $visitor) };
    (@visit value $field:expr, $visitor:ident) => { $crate::backend::arguments!(@visit read $field, $visitor) };
    (@visit read $field:expr, $visitor:ident) => {
        $visitor($crate::backend::Argument::value($field), $crate::backend::Usage::Read)
    };
    (@visit write $field:expr, $visitor:ident) => {
        $visitor($crate::backend::Argument::value($field), $crate::backend::Usage::Write)
    };
}
pub(crate) use arguments;

arguments! {
    pub(crate) struct NoArguments {}
}
