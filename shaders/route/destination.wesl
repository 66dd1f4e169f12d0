// From a route to its matrix of the stack, through indices that may hold anything.

import package::lib::faults::{ID_FAULT, MAP_ENTRY_FAULT, NO_FAULT, OFFSET_FAULT, report_fault};
import package::lib::route_table::{DROPPED, STRAY};
import package::route::integers as expert_map;
import package::route::integers as indices;
import package::route::options::{THREADS, choices, tokens};

// The matrices of the stack, and the ids that there are: as many, unless there is a map.
@param const EXPERTS = 128u;
@param const ID_COUNT = 128u;
@param const HAS_MAP = false;
// The indices are offsets, with or without one for where the first id's rows start.
@param const BY_OFFSETS = false;
@param const HAS_FIRST_OFFSET = true;
// The bits of ID_COUNT + 1.
@param const SEARCH_STEPS = 8u;

struct Destination { expert: u32, fault: u32, value: vec2<u32>, bound: u32 }

const NO_ID = 0xFFFFFFFFu;

// The first id whose offset is out of order or range. It spoils every route.
var<workgroup> stray_id: atomic<u32>;

fn toward(expert: u32) -> Destination { return Destination(expert, NO_FAULT, vec2(0u), 0u); }

fn is_below(value: vec2<u32>, bound: u32) -> bool { return (value.y == 0u) & (value.x < bound); }

fn report(destination: Destination) {
    if destination.fault != NO_FAULT { report_fault(destination.fault, destination.value, destination.bound); }
}

// Where an id's rows start, and those of the one before it end.
fn offset_of(id: u32) -> vec2<u32> {
    @if(HAS_FIRST_OFFSET) return indices::integer_at(0u, id);
    @else return select(indices::integer_at(0u, id - 1u), vec2(0u), id == 0u);
}

fn check_offsets(thread: u32) {
    if thread == 0u { atomicStore(&stray_id, NO_ID); }
    workgroupBarrier();
    for (var id = thread; id <= ID_COUNT; id += THREADS) {
        let offset = offset_of(id);
        if !is_below(offset, tokens + 1u) || offset.x < offset_of(max(id, 1u) - 1u).x { atomicMin(&stray_id, id); }
    }
}

// How many offsets are at most `row`.
fn offsets_through(row: u32) -> u32 {
    var count = 0u;
    @unroll for (var step = 1u; step < SEARCH_STEPS + 1u; step++) {
        let last = count + (1u << (SEARCH_STEPS - step)) - 1u;
        count = select(count, last + 1u, (last <= ID_COUNT) & (offset_of(last).x <= row));
    }
    return count;
}

fn mapped(id: u32) -> Destination {
    @if(HAS_MAP) {
        let entry = expert_map::integer_at(0u, id);
        if all(entry == expert_map::MINUS_ONE) { return toward(DROPPED); }
        if !is_below(entry, EXPERTS) { return Destination(STRAY, MAP_ENTRY_FAULT, entry, EXPERTS); }
        return toward(entry.x);
    }
    @else return toward(id);
}

@if(BY_OFFSETS)
fn destination_of(route: u32) -> Destination {
    let stray = atomicLoad(&stray_id);
    if stray != NO_ID { return Destination(STRAY, OFFSET_FAULT, offset_of(stray), tokens); }
    let id = offsets_through(route) - 1u;
    if id >= ID_COUNT { return toward(DROPPED); }
    return mapped(id);
}

@else
fn destination_of(route: u32) -> Destination {
    let id = indices::integer_at(route / choices, route % choices);
    if !is_below(id, ID_COUNT) { return Destination(STRAY, ID_FAULT, id, ID_COUNT); }
    return mapped(id.x);
}
