// Looks up a row of the table for each token. A thread makes one word of the result.

#include "constants.cuh"
#include "lib/convert.cuh"
#include "lib/faults.cuh"
#include "lib/operand.cuh"
#include "params.cuh"

extern "C" __global__ void embed(const EmbedCall params) {
    let_next_kernel_launch();
    wait_for_previous_kernel();
    const Tensor& table = params.table;
    for_each_item(1, params.out.rows, words_in_row<OUTPUT>(table.cols), [&](u32, u32 token, u32 word) {
        const u32 id = load_code<Element::I32>(params.ids.row(token), 0);
        const bool is_known = id < table.rows;
        if (!is_known && word == 0) BadIndex{Fault::TokenId, int(id), table.rows}.report(params.fault_record);

        const auto code = [&](u32 col) -> u32 {
            if (col >= table.cols) return 0;
            const u32 place = REORDERS ? params.places.as<const u32>()[col] : col;
            return encode<OUTPUT>(is_known ? value_at<Table>(table, id, place) : not_a_number());
        };
        reinterpret_cast<u32*>(params.out.codes.row(token))[word] = pack_word<OUTPUT>(word, code);
    });
}
