//! The standard `OTEL_*` variables.
//!
//! The SDK would read some of them by itself, but not from the home's `.env`, and it passes over a bad value in silence.

use std::ops::RangeInclusive;
use std::time::Duration;

use demiurge_grants::web_url;
use demiurge_surface::Env;
use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::KeyValue;
use opentelemetry_otlp::Protocol;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::Sampler;
use percent_encoding::percent_decode_str;
use url::Url;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318/v1/traces";
const HOUR_MILLIS: u64 = 60 * 60 * 1000;
/// The memory of the whole queue is set aside at the start.
const MOST_SPANS: usize = 100_000;

/// Standard variables that ask for what is not done here, with what is done instead.
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (
        &["OTEL_EXPORTER_OTLP_CERTIFICATE", "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE"],
        "name the collector's authority as `network.ca_file` in config.yaml",
    ),
    (
        &["OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE"],
        "no client certificate is presented",
    ),
    (
        &["OTEL_METRICS_EXPORTER", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"],
        "Prometheus scrapes the metrics from `gateway --health ADDRESS`",
    ),
    (&["OTEL_LOGS_EXPORTER", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"], "`--log-format json` writes logs to standard error"),
    (&["OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"], "a text is cut at 16 KiB"),
    (&["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"], "only variables are read"),
];

/// Where spans go, and which.
pub struct Settings {
    pub(crate) endpoint: Url,
    pub(crate) protocol: Protocol,
    pub(crate) headers: HeaderMap,
    pub(crate) is_compressed: bool,
    pub(crate) timeout: Duration,
    pub(crate) delay: Duration,
    pub(crate) queue_size: usize,
    pub(crate) batch_size: usize,
    pub(crate) sampler: Sampler,
    pub(crate) resource: Resource,
    pub(crate) captures_content: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{name} {fault}")]
pub struct SettingsError {
    name: String,
    fault: String,
}

impl Settings {
    /// `None` unless the variables ask for spans.
    pub fn read(env: &Env) -> Result<Option<Self>, SettingsError> {
        let variables = Variables(env);
        let is_disabled = variables.get("OTEL_SDK_DISABLED").map(|set| set.one_of(&[("true", true), ("false", false)]));
        if is_disabled.transpose()? == Some(true) {
            return Ok(None);
        }
        let is_wanted = variables.get("OTEL_TRACES_EXPORTER").map(|set| set.one_of(&[("otlp", true), ("none", false)]));
        if !is_wanted.unwrap_or(Ok(variables.of_exporter("ENDPOINT").is_some()))? {
            return Ok(None);
        }
        let protocols = [("http/protobuf", Protocol::HttpBinary), ("http/json", Protocol::HttpJson)];
        let compressions = [("none", false), ("gzip", true)];
        let captures =
            [("no_content", false), ("false", false), ("span_only", true), ("span_and_event", true), ("true", true)];
        Ok(Some(Self {
            endpoint: variables.endpoint()?,
            protocol: choice(variables.of_exporter("PROTOCOL"), &protocols)?,
            headers: variables.of_exporter("HEADERS").map(|set| set.headers()).transpose()?.unwrap_or_default(),
            is_compressed: choice(variables.of_exporter("COMPRESSION"), &compressions)?,
            timeout: Duration::from_millis(number(variables.of_exporter("TIMEOUT"), 1..=HOUR_MILLIS, 10_000)?),
            delay: Duration::from_millis(number(variables.get("OTEL_BSP_SCHEDULE_DELAY"), 1..=HOUR_MILLIS, 5000)?),
            queue_size: number(variables.get("OTEL_BSP_MAX_QUEUE_SIZE"), 1..=MOST_SPANS, 2048)?,
            batch_size: number(variables.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"), 1..=MOST_SPANS, 512)?,
            sampler: variables.sampler()?,
            resource: variables.resource()?,
            captures_content: choice(variables.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"), &captures)?,
        }))
    }

    /// Where spans go, and whether they hold what was said. The rest of the address may hold a key.
    pub fn in_words(&self) -> String {
        let text = if self.captures_content { "with" } else { "without" };
        format!("spans go to {}, {text} the text of messages", self.endpoint.origin().ascii_serialization())
    }

    /// The variables that are set and have no effect, though spans may still be sent.
    pub fn unsupported(env: &Env) -> impl Iterator<Item = SettingsError> {
        UNSUPPORTED.iter().flat_map(move |(names, instead)| {
            let set = names.iter().filter_map(move |name| Variables(env).get(name));
            set.filter(|set| !set.value.eq_ignore_ascii_case("none"))
                .map(move |set| set.fault(format!("is not supported: {instead}")))
        })
    }
}

struct Variables<'a>(&'a Env);

impl<'a> Variables<'a> {
    fn get(&self, name: &str) -> Option<Variable<'a>> {
        let value = self.0.get(name).map(str::trim).filter(|value| !value.is_empty())?;
        Some(Variable { name: name.into(), value })
    }

    /// The exporter's setting for traces, or else that for all signals.
    fn of_exporter(&self, setting: &str) -> Option<Variable<'a>> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    fn endpoint(&self) -> Result<Url, SettingsError> {
        if let Some(exact) = self.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            return exact.url();
        }
        let Some(base) = self.get("OTEL_EXPORTER_OTLP_ENDPOINT") else {
            return Ok(DEFAULT_ENDPOINT.parse().expect("the default is a URL"));
        };
        let mut url = base.url()?;
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        Ok(url)
    }

    /// The choice is made from the trace's id, so a child turn goes as its parent does with or without `parentbased`.
    fn sampler(&self) -> Result<Sampler, SettingsError> {
        let samplers = [
            ("parentbased_always_on", Some(1.0)),
            ("parentbased_always_off", Some(0.0)),
            ("parentbased_traceidratio", None),
            ("always_on", Some(1.0)),
            ("always_off", Some(0.0)),
            ("traceidratio", None),
        ];
        let ratio = match (choice(self.get("OTEL_TRACES_SAMPLER"), &samplers)?, self.get("OTEL_TRACES_SAMPLER_ARG")) {
            (Some(fixed), _) => fixed,
            (None, argument) => number(argument, 0.0..=1.0, 1.0)?,
        };
        Ok(Sampler::TraceIdRatioBased(ratio))
    }

    fn resource(&self) -> Result<Resource, SettingsError> {
        let given = self.get("OTEL_RESOURCE_ATTRIBUTES").map(|set| set.pairs()).transpose()?.unwrap_or_default();
        let name = self.get("OTEL_SERVICE_NAME").map(|set| KeyValue::new("service.name", set.value.to_owned()));
        Ok(Resource::builder_empty()
            .with_service_name("demiurge")
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_attributes(given.into_iter().map(|(key, value)| KeyValue::new(key, value)))
            .with_attributes(name)
            .build())
    }
}

/// The first option is the default.
fn choice<T: Copy>(variable: Option<Variable<'_>>, options: &[(&str, T)]) -> Result<T, SettingsError> {
    variable.map_or(Ok(options[0].1), |set| set.one_of(options))
}

fn number<T>(variable: Option<Variable<'_>>, range: RangeInclusive<T>, default: T) -> Result<T, SettingsError>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let Some(set) = variable else { return Ok(default) };
    let fault =
        || set.fault(format!("cannot be `{}`: use a number from {} to {}", set.value, range.start(), range.end()));
    set.value.parse().ok().filter(|number| range.contains(number)).ok_or_else(fault)
}

/// One that is set. An address or a header may hold a key, so no fault quotes those.
struct Variable<'a> {
    name: String,
    value: &'a str,
}

impl Variable<'_> {
    fn fault(&self, fault: impl Into<String>) -> SettingsError {
        SettingsError { name: self.name.clone(), fault: fault.into() }
    }

    fn one_of<T: Copy>(&self, options: &[(&str, T)]) -> Result<T, SettingsError> {
        let found = options.iter().find(|(word, _)| word.eq_ignore_ascii_case(self.value));
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<&str> = options.iter().map(|(word, _)| *word).collect();
            self.fault(format!("is `{}`, which is not supported: use {}", self.value, words.join(" or ")))
        })
    }

    fn url(&self) -> Result<Url, SettingsError> {
        web_url(self.value).ok_or_else(|| self.fault("is not an http or https address, such as http://localhost:4318"))
    }

    fn pairs(&self) -> Result<Vec<(String, String)>, SettingsError> {
        let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8().ok().map(String::from);
        let pair = |text: &str| text.split_once('=').and_then(|(key, value)| decoded(key).zip(decoded(value)));
        let pairs: Option<_> = self.value.split(',').filter(|text| !text.trim().is_empty()).map(pair).collect();
        pairs.ok_or_else(|| self.fault("is not of the form KEY=VALUE,KEY=VALUE"))
    }

    fn headers(&self) -> Result<HeaderMap, SettingsError> {
        let header =
            |(name, value): (String, String)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let headers: Option<_> = self.pairs()?.into_iter().map(header).collect();
        headers.ok_or_else(|| self.fault("has a name or a value that cannot be sent as a header"))
    }
}
