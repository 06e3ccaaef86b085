//! A session against the test broker, with the careless application of `tests/session`.

use arbitrary::{Result, Unstructured};

use crate::careless::{Choices, History};

impl Choices for Unstructured<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.choose_index(bound).unwrap()
    }
}

pub fn session(data: &[u8]) -> Result<()> {
    let mut history = History::new(Unstructured::new(data));
    while !history.choices.is_empty() {
        history.step();
    }
    history.app.finish();
    Ok(())
}
