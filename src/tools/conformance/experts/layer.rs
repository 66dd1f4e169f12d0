//! Whole layers of experts.

use fastrand::Rng;

use super::super::bound;
use super::super::case::{Case, Cases, Checked, expect_all, formats, pairs};
use super::super::data::Data;
use super::super::placement::Placed;
use super::super::product::{Addend, plan_of};
use super::call::{ActOrder, Call, Factors, Gating, Rows};
use super::router::Choice;
use super::routes::{Map, Origin, Scheme, Spread, Stray};
use super::{Sizes, W4A16, oracle};
use crate::{Device, Element, Experts, Format, Op};

/// The first matmul's result is the hidden format, and the second has the routing.
#[derive(Clone, Copy)]
struct Layer {
    first: Call,
    second: Call,
}

impl Layer {
    fn new([x, weight]: [Format; 2], gating: Gating, scheme: Scheme) -> Self {
        let float = if x.is_plain_float() { x.element } else { Element::Bf16 };
        let first = Call::gated([x, weight], gating).with(|product| (product.alpha, product.output) = (1.0, float));
        let second = Call { rows: Rows::Routes, ..Call::routed([first.result(), weight], scheme) };
        Self { first: first.prepared(), second: second.with(|product| product.output = float).prepared() }
    }

    /// The first matmul is exact. Otherwise the hidden values' slack would add up to hide a fault in the second.
    async fn check(self, device: &Device, rng: &mut Rng, sizes: Sizes) -> Checked {
        let (Self { first, second }, scheme) = (self, self.second.scheme.unwrap_or(Scheme::IDS));
        let (device, routes) = (&scheme.stream(device)?, scheme.routes(rng, sizes, Data::Random));
        let up = Sizes { tokens: routes.tokens, top: routes.top, ..sizes };
        let down = Sizes { n: up.k, k: up.n, ..up };
        let mut x = first.product.a.matrix(rng, Data::Exact, [up.tokens, up.k]);
        x.amplify(-5);
        let weights = [first.weights(rng, up, Data::Exact), second.weights(rng, down, Data::Random)];
        let addend = second.addend(rng, [down.tokens, down.n], Data::Random);

        let (placed_x, placed_routes) = (first.product.a.place(device, &x)?, routes.place(device)?);
        let placed = [first.place_weights(device, &weights[0])?, second.place_weights(device, &weights[1])?];
        let c = addend.as_ref().map(|c| Placed::new(device, c, second.product.output_alignment)).transpose()?;
        let routing = placed_routes.routing(device);
        let layer = device.experts(&placed_x, &*placed[0].b, &*placed[1].b, routing).hidden(first.result());
        let layer = first.gating.map(Gating::gate).into_iter().fold(layer, Experts::gate);
        let layer = placed[0].up.iter().fold(layer, |layer, up| layer.up(&**up));
        let layer =
            placed[1].bias.iter().fold(placed[0].bias.iter().fold(layer, Experts::gate_up_bias), Experts::down_bias);

        let like_hidden = device.zeros(first.result(), [up.tokens, up.top, up.n])?;
        let plan = plan_of(device, second.matmul(device, &like_hidden, &placed[1]).routed(routing))?;
        let tolerance = bound::tolerance(&plan, [first.result(), second.product.b.format], down.k);
        let hidden = first.terms(&first.activations(&x), &weights[0], Some(&routes), up, 0.0);
        let hidden = oracle::rounded(first.result(), &hidden, up.n);
        let terms = second.terms(&hidden, &weights[1], Some(&routes), down, tolerance);
        let expected = second.combine(terms, Some(&routes), addend.as_ref(), down.n);
        let checked = second.check_output(device, (Some(&routes), addend.as_ref(), down), &expected, |out| match &c {
            Some(_) if second.product.addend == Some(Addend::Output) => layer.add_matrix(&out.clone()).run_into(out),
            Some(c) => layer.add_matrix(&c.view).run_into(out),
            None => layer.run_into(out),
        });
        checked.await.map_err(|stop| stop.context(format_args!("{sizes} [down: {plan}]")))
    }

    fn case(self) -> Case {
        Case::new(format!("experts/layer/{}/{}", self.first, self.second), async move |device, rng| {
            let has_stray = self.second.scheme.is_some_and(|scheme| scheme.stray.is_some());
            // The room between the matmuls is used again with fewer tokens, and with halves that no tile divides.
            for (tokens, width) in [(70, 64), (1, 160), (32, 32), (0, 32), (33, 32), (5, 40), (2, 0)] {
                if tokens * width > 0 || !has_stray {
                    self.check(device, rng, Sizes { experts: 8, tokens, top: 4, n: width, k: 72 }).await?;
                }
            }
            Ok(())
        })
    }
}

/// A token's result has the same bits, whatever tokens come with it.
fn invariant([a, b]: [Format; 2]) -> Case {
    const TOKENS: usize = 70;
    const HIDDEN: usize = 416;
    Case::new(format!("experts/invariant/{a}:{b}"), async move |device, rng| {
        let device = device.batch_invariant();
        let mut random = |format, shape: [usize; 3]| Data::Random.matrix(rng, format, shape).upload(&device);
        let (x, logits) = (random(a, [1, TOKENS, HIDDEN])?, random(Format::F32, [1, TOKENS, 4])?);
        let gate_up = device.prepare(&random(b, [4, 64, HIDDEN])?).activations(a).run()?;
        let down = device.prepare(&random(b, [4, 40, 32])?).run()?;
        let last = async |tokens: usize| {
            let [x, logits] = [&x, &logits].map(|tensor| tensor.slice_rows(TOKENS - tokens..TOKENS));
            let (x, logits) = (x?, logits?);
            let layer = device.experts(&x, &gate_up, &down, device.route(&logits, 3));
            layer.hidden(Format::BF16).output(Format::F32).run()?.to_vec_async::<f32>().await
        };
        let whole = last(TOKENS).await?;
        expect_all(whole.len(), |at| whole[at].is_normal(), |at| format!("a value is {}", whole[at]))?;
        for tokens in [1, 17, 33] {
            let got = last(tokens).await?;
            let expected = &whole[whole.len() - got.len()..];
            let describe = |at| format!("with {tokens} tokens, value {at} is {}, not {}", got[at], expected[at]);
            expect_all(got.len(), |at| got[at].to_bits() == expected[at].to_bits(), describe)?;
        }
        Ok(())
    })
}

pub(super) fn add(cases: &mut Cases) {
    let by_router = |choice| Scheme { origin: Origin::Router(choice), ..Scheme::COMBINED };
    let models = pairs("bf16:int4-g128 f16:int4-g32-f16 bf16:mxfp4 bf16:bf16 f32:int8-g32-f16 bf16:nvfp4");
    let schemes = [Scheme::COMBINED, by_router(Choice::QWEN)];
    let usual = models.into_iter().flat_map(|pair| schemes.map(|scheme| Layer::new(pair, Gating::SWIGLU, scheme)));
    cases.add(1, usual.map(Layer::case));

    let mapped = Scheme { map: Some(Map::Some(Element::I32)), ..Scheme::COMBINED };
    let schemes = [
        Scheme::IDS,
        by_router(Choice::DEEPSEEK),
        Scheme { origin: Origin::Router(Choice::SOFTMAX), ..mapped },
        Scheme { origin: Origin::Offsets { has_start: true }, ..Scheme::IDS },
        Scheme { spread: Spread::OneExpert, indices: Element::I64, weights: Some(Element::Bf16), ..Scheme::IDS },
        Scheme { map: Some(Map::Empty), ..mapped },
        Scheme { stray: Some(Stray::Id), ..mapped },
        Scheme { stray: Some(Stray::Id), indices: Element::I64, ..Scheme::COMBINED },
        mapped,
    ];
    let mut layers: Vec<Layer> = schemes.map(|scheme| Layer::new(W4A16, Gating::SWIGLU, scheme)).into();
    let separate = Gating { op: Op::Geglu, factors: Factors::Separate(None), ..Gating::SWIGLU };
    for (gating, addend) in [(Gating::GPT_OSS, Addend::Output), (separate, Addend::Matrix(Element::F32))] {
        let Layer { first, second } = Layer::new([Format::BF16, Format::MXFP4], gating, Scheme::COMBINED);
        let second = second.with(|product| (product.bias, product.addend) = (Some(Element::Bf16), Some(addend)));
        layers.push(Layer { first: first.with(|product| product.bias = Some(Element::Bf16)), second });
    }
    for gating in [Gating::SWIGLU, separate] {
        let Layer { first, second } = Layer::new(W4A16, gating, by_router(Choice::QWEN));
        let [first, second] = [first, second].map(|call| Call { act_order: Some(ActOrder::ForEachExpert), ..call });
        layers.push(Layer { first, second });
    }
    let quantized = pairs("e4m3-g128:e4m3-128x128 mxfp8:mxfp4 int8-row:int8-row int8-g32:int4-g32");
    for (pair, hidden) in quantized.into_iter().zip(formats("e4m3-g128 mxfp8 int8-row int8-g32")) {
        layers.push(Layer::new(pair, Gating { quantized: Some(hidden), ..Gating::SWIGLU }, mapped));
    }
    cases.add(2, layers.into_iter().map(Layer::case));
    cases.add(1, pairs("bf16:int4-g128 bf16:bf16 f16:mxfp4 e4m3-g128:e4m3-128x128").into_iter().map(invariant));
}
