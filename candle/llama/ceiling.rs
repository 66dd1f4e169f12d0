//! A layer that does no work. With it, the model takes the time that no layer can save.

use std::cell::RefCell;

use candle_core::quantized::QTensor;
use candle_core::{Module, Result, Tensor};

#[derive(Clone, Debug)]
pub struct QMatMul {
    rows: usize,
    last_result: RefCell<Option<Tensor>>,
}

impl QMatMul {
    pub fn from_qtensor(weight: QTensor) -> Result<Self> {
        Ok(Self { rows: weight.shape().dims2()?.0, last_result: RefCell::default() })
    }
}

impl Module for QMatMul {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let dims = [&x.dims()[..x.rank() - 1], &[self.rows]].concat();
        match &mut *self.last_result.borrow_mut() {
            Some(zeros) if zeros.dims() == dims => Ok(zeros.clone()),
            other => Ok(other.insert(Tensor::zeros(dims, x.dtype(), x.device())?).clone()),
        }
    }
}
