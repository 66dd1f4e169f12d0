//! A stream's room for what one kernel of a call hands to the next.

use std::collections::HashMap;

use super::{Device, Tensor};
use crate::Result;
use crate::backend::{PlaneView, View};
use crate::format::{Element, Format, Plane, Shape};

/// A tensor's name, and a plane of it.
type Purpose = (&'static str, Plane);

/// Planes by the bytes of a row, their purpose, and whether the calls are held.
///
/// What it outgrows is kept, as a captured graph may still use it. Sizes double, so that costs at most as much again.
#[derive(Default)]
pub(crate) struct Scratch(HashMap<(u64, Purpose, bool), Vec<PlaneView>>);

impl Scratch {
    /// A plane that holds anything. Those for different purposes lie apart.
    pub fn plane(
        &mut self,
        device: &Device,
        purpose: &'static str,
        element: Element,
        shape: Shape,
    ) -> Result<PlaneView> {
        self.reserve(device, (purpose, Plane::Codes), element, shape)
    }

    /// The same for all the planes of a format.
    pub fn tensor(&mut self, device: &Device, purpose: &'static str, format: Format, shape: Shape) -> Result<Tensor> {
        let view = View::from_planes(format, shape, |layout| {
            self.reserve(device, (purpose, layout.plane), layout.element, layout.shape(shape))
        })?;
        Ok(Tensor { device: device.clone(), view })
    }

    /// The same for one plane of a tensor.
    pub fn reserve(&mut self, device: &Device, purpose: Purpose, element: Element, shape: Shape) -> Result<PlaneView> {
        let (rows, row_stride) = (shape.batch * shape.rows, element.bytes(shape.cols as u64).next_multiple_of(16));
        if !device.is_recording()
            && let Some(borrowed) = device.stream().borrow(rows as u64 * row_stride)?
        {
            return Ok(PlaneView {
                element,
                shape,
                row_stride,
                batch_stride: shape.rows as u64 * row_stride,
                ..borrowed
            });
        }
        // Every width shares one of a few strides, so that the room stays bounded.
        let row_stride = row_stride.next_power_of_two().max(16);
        let planes = self.0.entry((row_stride, purpose, device.stream().is_held())).or_default();
        if planes.last().is_none_or(|largest| largest.shape.rows < rows) {
            let room = Shape::from([rows.next_power_of_two(), row_stride as usize]);
            let plane = PlaneView::allocate(device.stream(), Element::Int8, room)?;
            plane.memory.mark_internal();
            planes.push(plane);
        }
        let batch_stride = shape.rows as u64 * row_stride;
        Ok(PlaneView { element, shape, batch_stride, ..planes[planes.len() - 1].clone() })
    }
}
