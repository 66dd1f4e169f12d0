// For a job whose K counts runs of a table's rows, as `Lookup` of src/ops/tokens.rs cuts it.

import package::lib::launch::params;

@param var<uniform> table_rows: u32;
@param var<uniform> run_rows: u32;

fn is_in_table(row: u32) -> bool { return row < table_rows; }

// Whether this dispatch does the work for a row. The first also has those that are out of range.
fn has_table_row(row: u32) -> bool {
    let run = select(0u, row / run_rows, is_in_table(row));
    return (run >= params.start.k) & (run < params.end.k);
}
