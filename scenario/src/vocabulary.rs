//! Tells the format which apps, counters and memory sizes exist.

use std::sync::LazyLock;

use rockfall_apps::{AppRole, CATALOGUE, ServiceError};
use rockfall_device::{App, Node};
use rockfall_fault::Nic;
use rockfall_format::document::Document;
use rockfall_format::{
    AppDescription, AppSpec, BuiltIns, Environment, Scenario, ScenarioError, Settings, Source,
    Vocabulary,
};
use rockfall_sim::Sim;

static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| Vocabulary {
    apps: Vec::from_iter(CATALOGUE.iter().map(|kind| AppDescription {
        name: kind.name,
        is_client: kind.role == AppRole::Client,
        options: kind.options,
        counts: kind.counts,
    })),
    counters: counter_names(),
    check_app: |app| {
        (build_app(app, &BuiltIns::default()).map(drop)).map_err(|error| error.to_string())
    },
    parse_memory: |text| rockfall_lab::parse_memory(text).map_err(|error| error.to_string()),
});

/// Parses and binds a scenario under `settings`, with the addresses of a lab of guests.
pub fn read(source: &Source, settings: &Settings) -> Result<Scenario, ScenarioError> {
    source.bind(environment(settings, &BuiltIns::default()))
}

/// The scenario in an edited copy of the source's document.
pub fn read_edited(source: &Source, document: &Document) -> Result<Scenario, ScenarioError> {
    source.bind_edited(
        document,
        environment(&Settings::default(), &BuiltIns::default()),
    )
}

pub(crate) fn environment<'a>(settings: &'a Settings, built_ins: &'a BuiltIns) -> Environment<'a> {
    Environment {
        settings,
        built_ins,
        vocabulary: &VOCABULARY,
    }
}

pub(crate) fn build_app(app: &AppSpec, addresses: &BuiltIns) -> Result<Box<dyn App>, ServiceError> {
    match app.kind.is_client {
        true => rockfall_apps::client(
            app.kind.name,
            app.port,
            &app.options,
            addresses.address(app.to, app.nic),
        ),
        false => rockfall_apps::service(app.kind.name, app.port, &app.options),
    }
}

/// A service or client that the runner starts, to see whether a port still works.
pub(crate) fn probe_app(kind: &str, port: u16, options: &[(&str, &str)]) -> Option<AppSpec> {
    let options = options.iter().map(|&(key, it)| (key.into(), it.into()));
    Some(AppSpec {
        // The space keeps this name apart from any that a scenario can give.
        name: format!("probe {kind}"),
        at: None,
        to: None,
        nic: Nic::FIRST,
        kind: *VOCABULARY.apps.iter().find(|it| it.name == kind)?,
        port: Some(port),
        options: options.collect(),
    })
}

fn counter_names() -> Vec<&'static str> {
    let node = Node::builder(Sim::config(0, 0)).build();
    let counters = node.map(|node| node.counters()).unwrap_or_default();
    counters.into_iter().map(|(name, _)| name).collect()
}
