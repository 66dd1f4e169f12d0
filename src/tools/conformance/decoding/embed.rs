//! Embedding lookups, which have to be exact.

use super::super::act_order::{self, expect_values};
use super::super::case::{Case, Cases, between, formats, pick};
use super::super::data::Data;
use super::super::matrix::Matrix;
use super::super::oracle::Values;
use super::super::placement::{ALIGNED, Placed};
use super::super::products::FLOATS;
use super::{Within, expect_fault, expect_within, token_list};
use crate::{Element, Format, Weight};

/// The sample takes one of each line, stored or prepared.
const TABLES: [&str; 3] = [
    "bf16 f16 f32 int8-row e4m3-128x128 e4m3-32x1-e8m0 mxfp8 int8-tensor",
    "int4-g128 int4-g32-f16 int4-g32-zp int4-7x9-offset mxfp4 nvfp4 nf4 q8_0",
    "q2_k q3_k q4_k q5_k q6_k iq4_xs q5_1 q1_0 tq1_0 int3-g128-zp",
];
const ROWS: usize = 137;

fn lookup(format: Format, is_prepared: bool) -> Case {
    Case::new(format!("embed/{format}{}", if is_prepared { "/prepared" } else { "" }), async move |device, rng| {
        let cols = if rng.bool() { 288 } else { between(rng, 257, 300) };
        let matrix = Data::Random.matrix(rng, format, [ROWS, cols]);
        let stored = Placed::new(device, &matrix, pick(rng, &[ALIGNED, 4]))?.view;
        let prepared = is_prepared.then(|| device.prepare(&stored).run()).transpose()?;
        let table = prepared.as_ref().map_or(&stored as &dyn Weight, |prepared| prepared);

        let mut ids = vec![ROWS as u32 - 1, 0, 0];
        ids.extend((0..18).map(|_| rng.u32(..ROWS as u32)));
        let output = pick(rng, &FLOATS);
        let room = Matrix::of_values(output, [ids.len(), cols], |_| 9.0);
        let mut out = Placed::new(device, &room, pick(rng, &[ALIGNED, 4]))?;
        device.embed(table, &token_list(device, &ids, rng.bool())?).run_into(&mut out.view)?;
        let values = Values::rounding(&matrix, false, |value| (value as f32).into());
        let rows = ids.iter().flat_map(|&id| values.row(0, id as usize));
        expect_within(&out.read().await?, &rows.map(|&value| (value, 0.0)).collect::<Vec<Within>>())
    })
}

fn in_act_order() -> Case {
    Case::new("embed/act-order", async |device, rng| {
        let (stack, values) = act_order::weight(device, rng, 20)?;
        let (stored, ids) = (stack.slice_batch(1..2)?, token_list(device, &[19, 2], false)?);
        let rows: Vec<&[f32]> = values.chunks(stored.shape().cols).collect();
        for table in [&stored as &dyn Weight, &device.prepare(&stored).run()?] {
            expect_values(&device.embed(table, &ids).run()?, &[rows[39], rows[22]].concat()).await?;
        }
        Ok(())
    })
}

fn stray_ids() -> Case {
    Case::new("embed/stray-ids", async |device, _| {
        // The suite's other cases would otherwise see these faults.
        let device = &device.new_stream()?;
        let table = Matrix::of_values(Element::Bf16, [3, 8], |[_, row, _]| row as f32).upload(device)?;
        for stray in [3, i32::MAX, -1] {
            let out = device.embed(&table, &token_list(device, &[2, stray as u32, 1], true)?).run()?;
            expect_fault(&out, &format!("the id {stray}, but ids lie in 0..3")).await?;
            let expected = [2.0, f64::NAN, 1.0].map(|value| [(value, 0.0); 8]);
            expect_within(Matrix::read(&out).await?.codes(), expected.as_flattened())?;
        }
        Ok(())
    })
}

/// Past one WebGPU binding, or past 2^32 bytes.
fn huge(rows: usize) -> Case {
    const COLS: usize = 2048;
    let case = Case::new(format!("huge/embed/{rows}"), async move |device, _| {
        let (table, ids) = (device.zeros(Format::F32, [rows, COLS])?, [rows - 1, 0, rows / 2, rows / 3]);
        let row_of = |id: usize| (0..COLS).map(move |col| (id + col) as f32);
        for id in ids {
            device.write(&mut table.slice_rows(id..id + 1)?, &Vec::from_iter(row_of(id)))?;
        }
        let out = device.embed(&table, &token_list(device, &ids.map(|id| id as u32), false)?).run()?;
        expect_values(&out, &Vec::from_iter(ids.into_iter().flat_map(row_of))).await
    });
    case.huge()
}

pub(super) fn add(cases: &mut Cases) {
    for line in TABLES {
        cases.add(1, formats(line).into_iter().flat_map(|format| [lookup(format, false), lookup(format, true)]));
    }
    cases.add(1, [in_act_order(), stray_ids()]);
    cases.add(0, [40_000, 530_000].map(huge));
}
