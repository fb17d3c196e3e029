//! Whether a remaining-budget header can be believed.

/// A header that has never changed is not measuring anything.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Liveness {
    first: Option<f64>,
    moved: bool,
}

impl Liveness {
    pub fn see(&mut self, value: f64) {
        self.moved |= *self.first.get_or_insert(value) != value;
    }

    pub fn is_live(&self) -> bool {
        self.moved
    }
}
