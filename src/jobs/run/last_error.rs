//! What has last gone wrong in a run, on its way to the job's status.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::dataverse::Fault;
use crate::pack::BufferedAnswer;

const LONGEST: usize = 500;
const READ_OF_A_BODY: usize = 64 << 10;

#[derive(Default)]
pub struct LastError(Mutex<State>);

#[derive(Default)]
struct State {
    text: Arc<str>,
    is_unsaved: bool,
}

impl LastError {
    /// The same error again costs no write.
    pub fn set(&self, text: &str) {
        // PostgreSQL refuses a NUL in text.
        let visible = |it: char| if it.is_control() { ' ' } else { it };
        let text: String = text.chars().take(LONGEST).map(visible).collect();
        let mut state = self.0.lock();
        if *state.text != text {
            *state = State {
                text: text.into(),
                is_unsaved: true,
            };
        }
    }

    /// Of the errors that are saved together, only the first is read.
    pub async fn set_answer(&self, answer: &BufferedAnswer) {
        if self.0.lock().is_unsaved {
            return;
        }
        let body = answer.body.start(READ_OF_A_BODY).await.unwrap_or_default();
        let message = Some(Fault::read(&body).message).filter(|it| !it.trim().is_empty());
        let message = message.unwrap_or_else(|| String::from_utf8_lossy(&body).into());
        match message.trim() {
            "" => self.set(&answer.status.to_string()),
            message => self.set(&format!("{}: {message}", answer.status.as_u16())),
        }
    }

    pub fn take_unsaved(&self) -> Option<Arc<str>> {
        let mut state = self.0.lock();
        std::mem::take(&mut state.is_unsaved).then(|| state.text.clone())
    }
}
