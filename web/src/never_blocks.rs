//! A test that every build runs: the library has no blocking calls here, where they would panic or hang.
//!
//! A type's own function wins over a trait's, so each line compiles only while the type has none of that name.

use tilemul::tools::Check;
use tilemul::{Device, DeviceOptions, Tensor};

macro_rules! assert_absent {
    ($($owner:ident::$call:ident),*) => {$(
        const _: () = {
            struct Absent;
            trait Fallback: Sized {
                fn $call(_: Absent) -> Option<Self> {
                    None
                }
            }
            impl<T> Fallback for T {}
            let _: fn(Absent) -> _ = $owner::$call;
        };
    )*};
}

assert_absent!(Device::best, Device::new, DeviceOptions::open, Device::synchronize, Device::join_rows);
assert_absent!(Tensor::to_vec, Tensor::to_planes, Check::run, Device::quantize_checked);
