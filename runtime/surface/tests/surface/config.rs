use std::fs;
use std::path::Path;

use demiurge_surface::config::{ApiMode, Color};
use demiurge_surface::{Config, Env, Size, Zone};
use insta::assert_snapshot;

use crate::Scratch;

fn parse(text: &str) -> Config {
    Config::parse(Path::new("/home/config.yaml"), text).unwrap()
}

#[test]
fn a_new_home_has_the_default_settings() {
    assert_eq!(Scratch::new().home.config().unwrap(), Config::default());
}

#[test]
fn settings_are_read_as_people_write_them() {
    let config = parse(
        "ui: {demiurge_theme_color: '#F0a', user_theme_color: 001100, stream: off}
providers:
  default: ' local '
  custom:
    local: {base_url: 'http://127.0.0.1:8080/v1/', api_mode: anthropic_messages, api_key: hunter2, api_key_env: ''}
packages:
  repositories:
    mine: {type: path, path: /srv/packages}
network: {ca_file: ca.pem}
limits: {call_memory: 1gib, call_output: 4096, http_body: 5 MB}
",
    );
    assert_eq!((config.ui.demiurge_theme_color, config.ui.user_theme_color), (Color(255, 0, 170), Color(0, 17, 0)));
    assert_eq!(config.providers.default.as_deref(), Some("local"));
    let local = &config.providers.custom["local"];
    assert_eq!((local.base_url.as_str(), local.api_mode), ("http://127.0.0.1:8080/v1", ApiMode::AnthropicMessages));
    assert_eq!((local.api_key.as_ref().unwrap().expose(), &local.api_key_env), ("hunter2", &None));
    assert!(!format!("{config:?}").contains("hunter2"));
    assert_eq!(Vec::from_iter(config.packages.repositories.keys()), ["builtin", "mine"]);
    assert_eq!(config.network.ca_file.unwrap(), Path::new("/home/ca.pem"));
    let limits = config.limits;
    assert_eq!(
        [limits.call_memory, limits.call_output, limits.http_body],
        [Size::mib(1024), Size::kib(4), Size::of(5_000_000)]
    );
    assert_eq!((limits.call_memory.to_string(), limits.child_depth), ("1 GiB".into(), 3));
}

#[test]
fn every_faulty_setting_is_reported() {
    let text = "runtime:
  timezone: Asia/Shanghia
providers:
  builtin:
    opnai: {}
  custom:
    openai: {base_url: 'https://example.com'}
    local: {base_url: localhost}
    empty: {}
packages:
  repositories:
    mine: {type: git}
limits:
  call_memory: lots
  live_instances: 0
confinement:
  read: [relative]
";
    let faults = Config::parse(Path::new("config.yaml"), text).unwrap_err();
    assert_snapshot!(faults, @r"
    config.yaml:2: unknown time zone `Asia/Shanghia`; did you mean `Asia/Shanghai`?
    config.yaml:5: unknown provider preset `opnai`; did you mean `openai`?
    config.yaml:7: the provider id `openai` is taken by a built-in one; choose another id; `providers.builtin` changes a preset's address
    config.yaml:8: the `base_url` of `local` is not an http:// or https:// address
    config.yaml:9: providers.custom.empty: the field `base_url` is required
    config.yaml:12: the repository `mine` has the type `git`, so it needs a `url` and no `path`
    config.yaml:14: limits.call_memory: expected a size above 0, such as `4096`, `64 KiB` or `256 MiB`
    config.yaml:15: limits.live_instances: this is out of range: expected a whole number of 1 or more
    config.yaml:17: `relative` is a relative path; start it with `/` or `~/`
    ");
}

#[test]
fn the_zone_is_the_flag_then_the_variable_then_the_setting() {
    let (config, env) =
        (parse("runtime: {timezone: asia/shanghai}"), Env::from_iter([("DEMIURGE_TIMEZONE", "Europe/Paris")]));
    let zone = |flag, env| Zone::resolve(flag, env, &config).unwrap().to_string();
    assert_eq!(zone(Some("UTC"), &env), "UTC (from --timezone)");
    assert_eq!(zone(None, &env), "Europe/Paris (from DEMIURGE_TIMEZONE)");
    assert_eq!(zone(None, &Env::default()), "Asia/Shanghai (from config.yaml)");
}

#[test]
fn env_values_are_literal_and_the_process_wins() {
    let scratch = Scratch::new();
    let text = "\u{feff}# keys\r\nexport ONE = a b # note\r\nTWO=\"p$HOME\\n\\\"\" # note\r\nTHREE='it\\'s #1'\r\nFOUR=a#b\r\n\
                FIVE='C:\\dir\\'\r\nEMPTY=\r\nPATH=/nowhere\r\n";
    fs::write(scratch.home.env_path(), text).unwrap();
    let env = scratch.home.env().unwrap();
    let values = ["ONE", "TWO", "THREE", "FOUR", "FIVE", "EMPTY"].map(|name| env.get(name));
    assert_eq!(values, [Some("a b"), Some("p$HOME\n\""), Some("it's #1"), Some("a#b"), Some("C:\\dir\\"), None]);
    assert_eq!(env.get("PATH"), std::env::var("PATH").ok().as_deref());
    assert!(std::env::var_os("THREE").is_none());
}

#[test]
fn a_bad_env_line_is_reported_without_its_text() {
    let scratch = Scratch::new();
    fs::write(scratch.home.env_path(), "A=1\nsk-secret\nKEY=\"sk-secret\n").unwrap();
    let said = scratch.faults();
    assert!(said.contains(".env:2: expected `NAME=value`") && said.contains(".env:3: the quotes of `KEY`"), "{said}");
    assert!(!said.contains("sk-secret"));
}

#[test]
fn storing_a_variable_keeps_the_other_lines() {
    let path = &Scratch::new();
    let path = &path.home.env_path();
    fs::write(path, "# mine\nKEY=old\nOTHER=1\nexport KEY=older").unwrap();
    Env::store(path, "KEY", "new").unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), "# mine\nKEY=\"new\"\nOTHER=1\n");
}

#[test]
fn a_private_host_must_be_a_host() {
    let text = "network:\n  private_hosts:\n    - wiki.corp\n    - https://wiki.corp\n";
    let said = Config::parse(Path::new("config.yaml"), text).unwrap_err().to_string();
    assert!(said.starts_with("config.yaml:4: `https://wiki.corp` is not a host"), "{said}");
}

#[test]
fn a_default_core_that_is_not_there_is_reported_where_it_is_named() {
    let scratch = Scratch::new();
    fs::write(scratch.home.config_path(), "runtime:\n  default_core: asistant\n").unwrap();
    let said = scratch.show(&scratch.home.check(None).faults);
    assert!(
        said.starts_with("config.yaml:2: the default core") && said.ends_with("did you mean `assistant`?"),
        "{said}"
    );
}

#[test]
fn the_manual_gives_every_limit_with_its_default() {
    let manual = include_str!("../../../../docs/configuration.md");
    let rows = manual.lines().skip_while(|line| *line != "### Limits").take_while(|line| !line.starts_with("## "));
    let rows = rows.filter_map(|row| row.strip_prefix("| `")?.split_once("` | "));
    let defaults: Vec<_> = rows.map(|(name, rest)| (name, rest.split(" |").next().unwrap())).collect();
    let schema = schemars::schema_for!(demiurge_surface::Limits).to_value();
    assert!(defaults.iter().map(|(name, _)| name).eq(schema["properties"].as_object().unwrap().keys()), "{defaults:?}");
    // The default of `memory` depends on the machine.
    let lines = defaults
        .iter()
        .filter(|(name, _)| *name != "memory")
        .map(|(name, default)| format!("  {name}: {}\n", default.replace("none", "null")));
    assert_eq!(parse(&format!("limits:\n{}", lines.collect::<String>())), Config::default());
}

#[test]
fn a_backslash_that_is_no_escape_stays_and_a_doubtful_one_is_warned_of() {
    let scratch = Scratch::new();
    let cases = [
        (r#""CORP\svc\Key9""#, r"CORP\svc\Key9", false),
        (r#""CORP\\tom""#, r"CORP\tom", false),
        (r#""pa\$s""#, "pa$s", false),
        (r#""BEGIN KEY\nabc\n""#, "BEGIN KEY\nabc\n", false),
        (r"'CORP\tom'", r"CORP\tom", false),
        (r#""CORP\tom""#, "CORP\tom", true),
        (r#""C:\my files\new""#, "C:\\my files\new", true),
        (r#""\\host\share""#, r"\host\share", true),
    ];
    for (written, read, is_warned_of) in cases {
        fs::write(scratch.home.env_path(), format!("LOGIN={written}\n")).unwrap();
        assert_eq!(scratch.home.env().unwrap().get("LOGIN"), Some(read));
        assert_eq!(scratch.warnings().starts_with(".env:1: in `LOGIN`"), is_warned_of, "{written}");
    }
}

#[test]
fn a_quoted_model_option_has_its_type_or_is_warned_of() {
    let scratch = Scratch::new();
    fs::write(scratch.home.fallback_path(), "model:\n  model_options:\n    seed: '7'\n    mirostat: '2'\n").unwrap();
    let options = "{temperature: '0.2', stream: 'False', store: no, thinking: {budget_tokens: ' 2048'}, \
                   logit_bias: {'50256': '-100'}, user: '123', stop: '0', top_p: '0,9', cache_prompt: 'true', n: 2}";
    scratch.write("agent.yaml", format!("agent: {{id: assistant}}\nmodel:\n  model_options: {options}\n"));
    let expected = serde_json::json!({
        "seed": 7, "mirostat": "2", "temperature": 0.2, "stream": false, "store": false, "thinking": {"budget_tokens": 2048},
        "logit_bias": {"50256": -100}, "user": "123", "stop": "0", "top_p": "0,9", "cache_prompt": "true", "n": 2,
    });
    assert_eq!(serde_json::Value::from(scratch.core().model.model_options), expected);
    let said = scratch.warnings();
    let named: Vec<_> = said.lines().filter_map(|line| line.split('`').nth(1)).collect();
    assert_eq!(named, ["mirostat", "n", "cache_prompt", "top_p"], "{said}");
}

#[test]
fn a_setting_that_is_not_acted_on_is_warned_of() {
    let scratch = Scratch::new();
    let warned_of = |manifest: &str| {
        scratch.write("agent.yaml", format!("agent: {{id: assistant}}\n{manifest}\n"));
        scratch.warnings()
    };
    assert_eq!(
        warned_of("slots: {soul: agent/SOUL.md, input: ./agent/input/, mcp: agent/mcp, tools: agent/tools}"),
        ""
    );
    for (section, field, value) in [
        ("slots", "input", "hooks"),
        ("slots", "lib", "shared"),
        ("slots", "channels", "agent/channels"),
        ("slots", "soul", "PERSONA.md"),
        ("slots", "skills", "agent/skils"),
        ("dependencies", "mode", "isolated"),
        ("dependencies", "allow_additional_dependencies", "true"),
        ("dependencies", "python", "[jinja2]"),
    ] {
        let said = warned_of(&format!("{section}: {{{field}: {value}}}"));
        assert!(said.starts_with(&format!("agent.yaml:2: `{section}.{field}` is ignored")), "{field}: {said}");
    }
    let config =
        "packages: {repositories: {mine: {type: path, path: /srv, ref: v1}}}\nconfinement: {read: [/no/such]}\n";
    fs::write(scratch.home.config_path(), config).unwrap();
    let said = warned_of("");
    assert!(said.contains("config.yaml:1: this is ignored") && said.contains("/no/such does not exist"), "{said}");
}
