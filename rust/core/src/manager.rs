//! The entry point of the library.

use std::sync::Arc;

use crate::engine::Engine;
use crate::error::Result;
use crate::model::Model;
use crate::session::Session;
use crate::settings::Settings;

/// A model with settings, from which sessions are made. Make one and share it: a clone is cheap.
#[derive(Clone)]
pub struct ContextManager(Arc<Engine>);

impl ContextManager {
    /// Fails if a setting is not valid, or if the system prompt and tools alone are over the budget.
    pub fn new(model: Model, settings: Settings) -> Result<Self> {
        Ok(Self(Engine::new(model, settings)?.into()))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Starts a conversation. It lives in memory for as long as you hold it.
    pub fn session(&self) -> Session {
        Session::alone(&self.0)
    }

    /// Goes on with a conversation from its [`Session::records`], which any release up to this one may have written.
    ///
    /// ```
    /// use ctxmode_core::{ContextManager, Message, Model, Settings};
    ///
    /// let manager = ContextManager::new(Model::hosted("gpt-4o")?, Settings::default())?;
    /// let session = manager.session();
    /// session.add(&[Message::user("Hello")])?;
    /// let saved: Vec<Vec<u8>> = session.records(0)?;
    ///
    /// assert_eq!(manager.restore(&saved)?.prompt()?.messages(), session.prompt()?.messages());
    /// # Ok::<(), ctxmode_core::Error>(())
    /// ```
    pub fn restore(&self, records: &[impl AsRef<[u8]>]) -> Result<Session> {
        let session = self.session();
        session.load(records)?;
        Ok(session)
    }
}
