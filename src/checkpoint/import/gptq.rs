//! GPTQ and AWQ: `qweight`, `qzeros` and `scales`.

use super::packed::{Along, Fields, Weight, Zeros, sort_groups};
use super::{Entry, Module, groups_of, matrix_dims};
use crate::checkpoint::settings::Settings;
use crate::error::{ensure, error};
use crate::{Block, Result};

/// The groups that the settings state or, where they state none for this layer, the only even split.
fn stated_groups(size: Option<i64>, columns: usize, groups: usize) -> Result<Block> {
    match size {
        Some(size) => groups_of(size),
        None if columns.is_multiple_of(groups) => groups_of((columns / groups) as i64),
        None => {
            Err(error!(InvalidFile, "the settings lack group_size, and K = {columns} is not {groups} equal groups"))
        }
    }
}

pub(super) fn gptq<'a>(mut module: Module<'a, '_>, settings: &Settings) -> Result<Entry<'a>> {
    let layout =
        if settings.flag("is_marlin_format")? == Some(true) { Some("marlin") } else { settings.text("format")? };
    // Version 1 stores each zero point less one.
    let correction = match layout {
        None | Some("gptq") => 1,
        Some("gptq_v2") => 0,
        Some(other) => return Err(error!(Unsupported, "GPTQ in the format {other:?} is not supported")),
    };
    // With `dynamic`, layers have settings of their own, and the shapes tell them.
    let stated = |key| Ok(settings.integer(key)?.filter(|_| settings.section("dynamic").is_none()));
    let (qweight, qzeros, scales) =
        (module.required("qweight")?, module.required("qzeros")?, module.required("scales")?);
    let ([words, rows], [groups, _]) = (matrix_dims(&qweight)?, matrix_dims(&scales)?);
    let bits: Result<_> = stated("bits");
    let bits = bits?.unwrap_or((32 * matrix_dims(&qzeros)?[1] / rows) as i64);
    ensure!(bits == 4 || bits == 8, Unsupported, "GPTQ with {bits} bits is not supported: tilemul reads 4 and 8");
    let bits = bits as usize;

    let mut columns = words * (32 / bits);
    let (block, perm) = if let Some(g_idx) = module.optional("g_idx") {
        columns = g_idx.dims.first().copied().filter(|&length| length > 0).unwrap_or(columns);
        let (size, perm) = sort_groups(&g_idx, columns)?;
        let is_row = groups == 1 && stated("group_size")? != Some(size as i64);
        (if is_row { Block::Row } else { groups_of(size as i64)? }, perm)
    } else {
        let needs_order = settings.flag("desc_act")? == Some(true) && groups > 1;
        let is_static = settings.flag("static_groups")? == Some(true);
        ensure!(!needs_order || is_static, InvalidFile, "desc_act is set, but {}g_idx is missing", module.prefix);
        (stated_groups(stated("group_size")?, columns, groups)?, None)
    };
    let codes = Fields { tensor: qweight, bits, along: Along::Columns, transposed: true, correction: 0 };
    let zeros = Zeros::Packed(Fields { tensor: qzeros, bits, along: Along::Rows, transposed: true, correction });
    Weight { dims: [rows, columns], block, codes, scales, zeros, perm }.into_entry(&module.weight_name())
}

pub(super) fn awq<'a>(mut module: Module<'a, '_>, settings: &Settings) -> Result<Entry<'a>> {
    for layout in [settings.text("version")?, settings.text("format")?].into_iter().flatten() {
        ensure!(layout == "gemm", Unsupported, "AWQ in the layout {layout:?} is not supported: tilemul reads gemm");
    }
    ensure!(
        settings.text("backend")? != Some("llm-awq"),
        Unsupported,
        "AWQ in the layout \"llm-awq\" is not supported"
    );
    let bits = settings.integer("bits")?.unwrap_or(4);
    ensure!(bits == 4, Unsupported, "AWQ with {bits} bits is not supported: tilemul reads 4");

    let (qweight, qzeros, scales) =
        (module.required("qweight")?, module.required("qzeros")?, module.required("scales")?);
    let ([columns, _], [groups, rows]) = (matrix_dims(&qweight)?, matrix_dims(&scales)?);
    let block = stated_groups(settings.integer("group_size")?, columns, groups)?;
    let fields = |tensor| Fields { tensor, bits: 4, along: Along::InterleavedRows, transposed: true, correction: 0 };
    let (codes, zeros) = (fields(qweight), Zeros::Packed(fields(qzeros)));
    Weight { dims: [rows, columns], block, codes, scales, zeros, perm: None }.into_entry(&module.weight_name())
}
