//! Binding a service or a client.

use rockfall_fault::{Nic, Side};

use super::Binder;
use super::hosts::host;
use super::resolver::optional;
use super::scope::WorksOnly;
use crate::app::role;
use crate::document::{StepTable, Template};
use crate::{AppDescription, AppSpec, Result, ScenarioError};

impl Binder<'_> {
    /// Binds `NAME[:PORT]`, from `services` or from a `step`.
    pub(super) fn app(&mut self, written: &Template, step: Option<&StepTable>) -> Result<AppSpec> {
        let text = self.resolve.text(written)?;
        let is_client = step.is_some_and(|step| step.client.is_some());
        let (kind, port) = self.kind_and_port(written, &text, is_client)?;
        // A second entry of one kind in `services` is named by its whole text, with the port.
        let is_duplicate = self.scope.apps.contains_key(kind.name) && step.is_none();
        let mut app = AppSpec {
            name: if is_duplicate { text } else { kind.name.into() },
            at: None,
            to: is_client.then_some(Side::A),
            nic: Nic::FIRST,
            kind,
            port,
            options: Vec::new(),
        };
        if let Some(step) = step {
            self.configure(&mut app, step)?;
        }
        let options = step.and_then(|step| step.options.as_ref());
        let position = options.map_or(&written.position, |it| &it.position);
        (self.vocabulary.check_app)(&app).map_err(|why| position.error(why))?;
        self.scope.apps.insert(app.name.clone(), kind.counts);
        Ok(app)
    }

    fn kind_and_port(
        &self,
        written: &Template,
        text: &str,
        is_client: bool,
    ) -> Result<(AppDescription, Option<u16>)> {
        let (name, port) = text
            .split_once(':')
            .map_or((text, None), |(name, port)| (name, Some(port)));
        let kinds = || (self.vocabulary.apps.iter()).filter(|kind| kind.is_client == is_client);
        let kind = kinds().find(|kind| kind.name == name).ok_or_else(|| {
            let names = kinds().map(|kind| kind.name);
            written.at_word(ScenarioError::unknown(role(is_client), name, names), name)
        })?;
        let port = port.map(|port| {
            let error = ScenarioError::new(format!("`{port}` is not a port from 0 to 65535"));
            port.parse().map_err(|_| written.at_word(error, port))
        });
        Ok((*kind, port.transpose()?))
    }

    fn configure(&mut self, app: &mut AppSpec, step: &StepTable) -> Result<()> {
        let resolve = self.resolve;
        if let Some(name) = optional(&step.start, |it| resolve.name(it))? {
            app.name = name;
        }
        if let Some(at) = &step.at {
            app.at = host(resolve, at)?;
            if app.at.is_some() {
                self.scope.restrict(WorksOnly::InSimulator, at);
                app.to = None;
            }
        }
        if let Some(to) = &step.to {
            app.to = host(resolve, to)?;
            if app.to == app.at {
                return Err(to.error("a client cannot connect to its own host"));
            }
        }
        let peers = Vec::from_iter([app.at, app.to].into_iter().filter(Option::is_some));
        (peers.iter().flatten()).for_each(|&side| self.scope.add_host(side));
        app.nic = self.nic(&step.nic, &peers)?.unwrap_or_default();
        for (key, value) in step.options.iter().flat_map(|options| &options.value) {
            if !app.kind.options.contains(&key.as_str()) {
                return Err(value.position.unknown_key("option", app.kind.options));
            }
            app.options.push((key.clone(), resolve.text(value)?));
        }
        Ok(())
    }
}
