//! `ctx.model`: what the provider is sent, what the slot gets, and what is recorded.

use demiurge_harness::*;

const FRUIT: &str = "
    schema = {'type': 'object', 'properties': {'fruit': {'enum': ['quince']}}, 'required': ['fruit']}
    answer = await ctx.model.complete('Name a fruit.', schema=schema)
    return [answer.data, answer.usage.total_tokens]
";

#[test]
fn a_slot_is_answered_by_the_turns_provider_and_charged_for_it() {
    let home = Home::new();
    let options = json!({"temperature": 0.2, "reasoning_effort": "high", "response_format": {"type": "json_object"}});
    home.edit("agent.yaml", |core| core["model"]["model_options"] = options);
    home.model.say("ok").say("Quince.");
    let body = "
        answer = await ctx.model.complete('Name a fruit.', system='Be brief.', model='small', max_tokens=9)
        return [answer.text, answer.data, answer.usage.output_tokens, ctx.turn.usage.total_tokens]
    ";
    assert_eq!(home.probe(body, &["model.call:small"]).value(), json!(["Quince.", null, 5, 30]));
    let sent = home.model.request(-1).json();
    assert_eq!((&sent["model"], &sent["max_tokens"], &sent["temperature"]), (&json!("small"), &json!(9), &json!(0.2)));
    assert!(["tools", "reasoning_effort", "response_format"].iter().all(|field| sent.get(field).is_none()), "{sent}");
    assert_eq!(home.model.system(-1), "Be brief.");
    assert_eq!(home.model.dialogue(-1), ["user: Name a fruit."]);

    let usage = home.json(&["usage"]);
    let totals = |table: &str| -> Value {
        usage[table].as_array().unwrap().iter().map(|row| json!([row["name"], row["total"]])).collect()
    };
    assert_eq!(totals("components"), json!([["agent/output/probe", 15], ["model", 15]]));
    assert_eq!(totals("senders").as_array().unwrap().len(), 1);
    assert!(home.ok(&["usage", "--by", "sender"]).contains("cli"));
    assert!(home.ok(&["trace"]).contains("small (mock) by probe"));
    assert!(home.ok(&["audit"]).contains("model.call:small"));
}

#[test]
fn an_answer_that_does_not_fit_is_asked_for_once_more() {
    let home = Home::new();
    home.model.say("ok").say(r#"{"fruit": "brick"}"#).say("Here:\n```json\n{\"fruit\": \"quince\"}\n```");
    assert_eq!(home.probe(FRUIT, &["model.call"]).value(), json!([{"fruit": "quince"}, 30]));
    assert!(home.model.dialogue(-1)[2].contains("/fruit"));

    home.model.say("ok").say("} no {").say("{}").say(r#"{"fruit": "quince"}"#);
    let error = home.probe(FRUIT, &["model.call"]).error("RuntimeError");
    assert!(error.contains("does not fit the schema") && error.contains("fruit"), "{error}");
    assert_eq!(home.model.count(), 6);
}

#[test]
fn a_schema_cannot_fetch_or_take_unbounded_time() {
    let (home, server) = (Home::new(), Server::pong());
    let body = format!(
        "
        doubling = {{f'd{{n}}': {{'allOf': [{{'$ref': f'#/$defs/d{{n + 1}}'}}] * 2}} for n in range(18)}}
        schemas = [
            {{'$ref': '{}/schema.json'}},
            {{'$ref': '#/$defs/d0', '$defs': doubling | {{'d18': {{}}}}}},
            {{'anyOf': [{{'items': {{'$ref': '#'}}}}] * 2}},
            {{'type': 'string', 'pattern': r'(a+)+\\1'}},
            {{'type': 'objekt'}},
        ]
        errors = []
        for schema in schemas:
            try:
                await ctx.model.complete('Go.', schema=schema)
            except ValueError as error:
                errors.append(str(error).partition(':')[0])
        return errors
        ",
        server.url
    );
    assert_eq!(home.probe(&body, &["model.call"]).value(), json!(vec!["the schema cannot be used"; 5]));
    assert_eq!((server.count(), home.model.count()), (0, 1));
}

#[test]
fn many_texts_are_embedded_in_batches_by_the_provider_that_the_operator_names() {
    let home = Home::new();
    let embedder = home.embedder(8);
    let body = "
        vectors = await ctx.model.embed([f'word{n % 100}' for n in range(150)])
        return [len(vectors), vectors[101] == vectors[1] != vectors[2], ctx.turn.usage.total_tokens]
    ";
    assert_eq!(home.probe(body, &["model.embed"]).value(), json!([150, true, 15]));
    assert_eq!((embedder.count(), &embedder.request(0).json()["model"]), (3, &json!("words")));
    assert_eq!(embedder.request(0).header("authorization"), None);
    assert_eq!(home.json(&["usage"])["components"][0]["total"], 1500);
    assert!(home.probe("await ctx.model.embed(['a', ''])", &["model.embed"]).error("ValueError").contains("index 1"));
}

#[test]
fn a_refusal_reaches_the_slot_without_the_key_and_costs_nothing() {
    let home = Home::new();
    home.model.say("ok").then(Step::custom(|_| Reply::new(401, "mock-key is wrong")));
    let error = home.probe("await ctx.model.complete('Go.')", &["model.call"]).error("RuntimeError");
    assert!(error.contains("[key] is wrong"), "{error}");
    assert_eq!(home.json(&["usage"])["total"]["calls"], 1);
}

#[test]
fn a_request_that_is_given_up_is_closed_and_still_charged() {
    let home = Home::new();
    let slowly = std::iter::repeat_with(|| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        "more ".to_owned()
    });
    home.model.say("ok").then(Step::trickle(slowly));
    let body = "import asyncio\nawait asyncio.wait_for(ctx.model.complete('Go on for ever.'), 1)";
    home.probe(body, &["model.call"]).error("TimeoutError");
    assert!(home.ok(&["trace"]).contains("it was cancelled"));
    assert!(home.ok(&["usage", "--by", "component"]).contains("probe"));
}

#[test]
fn a_loop_of_requests_ends_at_the_limit() {
    let home = Home::new();
    home.config(|config| config["limits"] = json!({"call_model_requests": 3}));
    let error = home.probe("while True:\n    await ctx.model.complete('Go.')", &["model.call"]).error("RuntimeError");
    assert!(error.contains("limits.call_model_requests"), "{error}");
    assert_eq!(home.model.count(), 4);
}
