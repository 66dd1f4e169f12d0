//! Routed matmuls, by routing, by size and by layout.

use fastrand::Rng;

use super::super::case::{Cases, pairs, pick};
use super::super::data::Data;
use super::super::product::Addend;
use super::call::{ActOrder, Call, Inputs, Rows};
use super::router::Choice;
use super::routes::{Map, Origin, Scheme, Spread, Stray};
use super::{FLOATS, Sizes, W4A16, pinned, ranges, sized_case, usual_case};
use crate::{Activation, Element, Format};

const INDICES: [Element; 3] = [Element::I32, Element::U32, Element::I64];
const OFFSETS: [Origin; 2] = [Origin::Offsets { has_start: true }, Origin::Offsets { has_start: false }];

/// As a layer's first matmul has it, or as its second has.
fn any_call(rng: &mut Rng, pair: [Format; 2]) -> Call {
    let (scheme, rows) = pick(rng, &[(Scheme::IDS, Rows::Tokens), (Scheme::COMBINED, Rows::Routes)]);
    let (bias, output) = (rng.bool().then_some(Element::F32), pick(rng, &FLOATS));
    Call { rows, ..Call::routed(pair, scheme).with(|product| (product.bias, product.output) = (bias, output)) }
}

/// Each of `schemes`, with a result for each route and combined.
fn both_ways(schemes: impl IntoIterator<Item = Scheme>) -> impl Iterator<Item = Call> {
    let with_weights = |scheme| [scheme, Scheme { weights: Some(Element::F32), ..scheme }];
    schemes.into_iter().flat_map(with_weights).map(|scheme| Call::routed(W4A16, scheme).prepared())
}

fn add_routings(cases: &mut Cases) {
    let mut schemes =
        [Spread::Sparse, Spread::OneExpert, Spread::Repeated].map(|spread| Scheme { spread, ..Scheme::IDS }).to_vec();
    for (indices, map) in INDICES.into_iter().zip(INDICES.into_iter().rev()) {
        schemes.extend([Origin::Ids, OFFSETS[0], OFFSETS[1]].map(|origin| Scheme { origin, indices, ..Scheme::IDS }));
        schemes.push(Scheme { indices, map: Some(Map::Some(map)), ..Scheme::IDS });
    }
    schemes.push(Scheme { map: Some(Map::Empty), ..Scheme::IDS });
    schemes.push(Scheme {
        origin: OFFSETS[0],
        spread: Spread::Sparse,
        map: Some(Map::Some(Element::I32)),
        ..Scheme::IDS
    });
    cases.add(1, both_ways(schemes).map(|call| usual_case("experts/routing", call)));

    let mut strays = Vec::new();
    for (indices, origin) in INDICES.into_iter().zip(OFFSETS.into_iter().cycle()) {
        let scheme = |stray| Scheme { indices, stray: Some(stray), ..Scheme::IDS };
        let mapped = Scheme { map: Some(Map::Some(indices)), ..scheme(Stray::MapEntry) };
        strays.extend([scheme(Stray::Id), mapped, Scheme { origin, ..scheme(Stray::Offset) }]);
    }
    cases.add(1, both_ways(strays).map(|call| usual_case("experts/stray", call)));
}

fn add_sizes(cases: &mut Cases) {
    let small = Sizes { experts: 8, tokens: 3, top: 2, n: 20, k: 40 };
    let named = [
        ("few-tokens", [0, 1, 2].map(|tokens| Sizes { tokens, ..small })),
        ("about-32-tokens", [31, 32, 33].map(|tokens| Sizes { tokens, top: 4, ..small })),
        ("many-routes", [64, 65, 1100].map(|tokens| Sizes { tokens, top: 4, ..small })),
        ("512-experts", [1, 30, 200].map(|tokens| Sizes { experts: 512, tokens, top: 10, n: 5, k: 16 })),
        ("1024-experts", [1, 32, 40].map(|tokens| Sizes { experts: 1024, tokens, top: 32, n: 3, k: 8 })),
        ("thin", [[1, 1], [3, 0], [0, 8]].map(|[n, k]| Sizes { n, k, ..small })),
    ];
    let routers =
        [Choice::QWEN, Choice::DEEPSEEK].map(|choice| Scheme { origin: Origin::Router(choice), ..Scheme::COMBINED });
    let schemes = [Scheme::IDS, Scheme::COMBINED, Scheme { origin: OFFSETS[0], ..Scheme::IDS }, routers[0], routers[1]];
    let group = named.into_iter().flat_map(|(name, sizes)| {
        schemes.map(|scheme| {
            let call = Call::routed([Format::BF16; 2], scheme).with(|product| product.bias = Some(Element::F32));
            sized_case(&format!("experts/size/{name}"), call, sizes.map(|sizes| (sizes, Data::Exact)), |_| ())
        })
    });
    cases.add(2, group);
}

fn add_layouts(cases: &mut Cases) {
    const PAIRS: &str = "f32:int4-g32-f16 f32:bf16 e4m3-tensor:e4m3-tensor int8-tensor:int4-g128 e4m3-row:e4m3-row
        int8-g32:int8-g32-f16 mxfp8:mxfp4 nvfp4:nvfp4 bf16:nvfp4 bf16:e4m3-128x128 e4m3-32x1-e8m0:mxfp8
        int4-g32-zp:bf16 f16:int4-g32-f16-offset";
    let mut calls = Vec::new();
    for (scheme, rows) in [(Scheme::IDS, Rows::Tokens), (Scheme::COMBINED, Rows::Routes)] {
        let call = |pair| Call { rows, ..Call::routed(pair, scheme) };
        calls.extend(pairs(PAIRS).into_iter().map(|pair| call(pair).prepared()));
        for pair in pairs("bf16:bf16 int8-row:int8-row f32:mxfp8") {
            calls.extend([
                call(pair).with(|product| product.a.transposed = true),
                call(pair).with(|product| product.b.transposed = true),
                call(pair)
                    .with(|product| (product.a.alignment, product.b.alignment, product.output_alignment) = (1, 1, 1)),
            ]);
        }
        calls.extend([
            call(W4A16).with(|product| product.b.transposed = true).prepared(),
            call(W4A16).with(|product| product.a.alignment = 4).prepared(),
            Call { act_order: Some(ActOrder::Shared), ..call(W4A16) },
            Call { act_order: Some(ActOrder::Shared), ..call([Format::MXFP8, Format::INT4_G128]).prepared() },
            Call { rows: Rows::Routes, ..call([Format::INT8_ROW; 2]) },
            Call { rows: Rows::ScatteredRoutes, ..call(W4A16) },
        ]);
    }
    cases.add(1, calls.into_iter().map(|call| usual_case("experts/layout", call)));
}

fn add_act_orders(cases: &mut Cases) {
    let stray = Scheme { map: Some(Map::Some(Element::I32)), stray: Some(Stray::Id), ..Scheme::COMBINED };
    let by_offsets = Scheme { origin: OFFSETS[0], ..Scheme::IDS };
    let mut calls = Vec::new();
    for pair in pairs("bf16:int4-g128 f32:int4-g32-f16-zp mxfp8:int4-g128 int8-row:int8-g32") {
        calls.extend([
            Call::routed(pair, Scheme::IDS).prepared(),
            Call { rows: Rows::Routes, ..Call::routed(pair, stray) },
            Call::routed(pair, by_offsets),
            Call { scheme: None, ..Call::routed(pair, Scheme::IDS) },
        ]);
    }
    let act_order = Some(ActOrder::ForEachExpert);
    cases.add(1, calls.into_iter().map(|call| usual_case("experts/layout", Call { act_order, ..call })));
}

/// Each route's result is past f16's largest, and the weighted sum is not.
fn enlarge_terms(inputs: &mut Inputs) {
    inputs.weights.b.amplify(13);
    let weights = inputs.routes.as_mut().and_then(|routes| routes.given_weights.as_mut());
    weights.into_iter().for_each(|weights| weights.amplify(-13));
}

fn add_epilogues(cases: &mut Cases) {
    let mut calls = Vec::new();
    for (index, weights) in FLOATS.into_iter().enumerate() {
        let scheme = Scheme { weights: Some(weights), map: Some(Map::Some(Element::I32)), ..Scheme::IDS };
        let addends = [None, Some(Addend::Output), Some(Addend::Matrix(FLOATS[(index + 1) % 3]))];
        for (addend, output) in addends.into_iter().zip(FLOATS.into_iter().cycle().skip(index)) {
            calls.push(Call::routed([Format::F16; 2], scheme).with(|product| {
                (product.addend, product.output, product.bias) = (addend, output, Some(weights));
                (product.alpha, product.output_alignment) = (-0.5, pick(&mut cases.rng, &[1, 16]));
            }));
        }
    }
    for (activation, scheme) in Activation::ALL.into_iter().zip([Scheme::IDS, Scheme::COMBINED].into_iter().cycle()) {
        calls.push(Call::routed(W4A16, scheme).with(|product| {
            (product.alpha, product.bias, product.activation) = (0.125, Some(Element::Bf16), Some(activation));
        }));
    }
    let narrow = Call::routed([Format::F16; 2], Scheme::COMBINED).with(|product| product.output = Element::F16);
    let sizes = [3, 40].map(|tokens| (Sizes { experts: 3, tokens, top: 2, n: 24, k: 300 }, Data::Random));
    let large = sized_case("experts/range/large-terms", narrow, sizes, enlarge_terms);
    cases.add(1, calls.into_iter().map(|call| usual_case("experts/epilogue", call)).chain([large]));
}

pub(super) fn add(cases: &mut Cases) {
    pinned::add(cases, "experts", any_call);
    add_routings(cases);
    add_sizes(cases);
    add_layouts(cases);
    add_act_orders(cases);
    add_epilogues(cases);
    ranges::add(cases, "experts", any_call);
}
