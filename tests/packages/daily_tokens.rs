//! Each package's daily budget of tokens for `ctx.model`.

use demiurge_harness::*;

use crate::publishing::*;

/// Asks many times at once, and gives the number of answers and the last error.
const GREEDY: &str = "
    import asyncio
    asked = [ctx.model.complete('x' * 30, max_tokens=100) for _ in range(12)]
    errors = [str(one) for one in await asyncio.gather(*asked, return_exceptions=True) if isinstance(one, Exception)]
    return [12 - len(errors), errors and errors[-1]]
";

fn with_greedy(daily_tokens: Option<u64>) -> (Home, String) {
    let home = Home::new();
    let slot = home.output_source("greedy", &Probe::module(GREEDY), &["model.call"]);
    home.recipe("greedy", json!({"components": [slot], "daily_tokens": daily_tokens}));
    let preview = home.install("greedy", &[]);
    (home, preview)
}

/// An answer of all the tokens that the request allows, with this report of them.
fn at_full_length(usage: fn(u64) -> Value) -> Step {
    Step::custom(move |request| {
        let most = request.json()["max_tokens"].as_u64().unwrap();
        let message = json!({"role": "assistant", "content": "word".repeat(most as usize)});
        Reply::json(json!({"choices": [{"message": message, "finish_reason": "length"}], "usage": usage(most)}))
    })
}

#[test]
fn the_preview_shows_the_budget_and_the_operator_has_the_last_word() {
    assert_says(&with_greedy(None).1, &["500000 tokens a day"]);
    let (home, preview) = with_greedy(Some(7000));
    assert_says(&preview, &["7000 tokens a day"]);
    assert_eq!(home.probed().value()[0], 12);
    assert_says(&home.ok(&["usage"]), &["local/greedy: 180 of 7,000 tokens"]);

    home.config(|config| config["limits"] = json!({"package_budgets": {"greedy": 180, "gredy": 1}}));
    assert_says(&home.ok(&["package", "approve", "greedy", "--preview"]), &["180 tokens a day"]);
    let outcome = home.probed().value();
    assert_eq!(outcome[0], 0);
    assert_says(outcome[1].as_str().unwrap(), &["180 tokens", "limits.package_budgets.greedy"]);
    assert_says(&home.cli(&["usage"]).printed(), &["`gredy`, which is not"]);

    home.publish_probe("quiet", "pass", &[]);
    assert!(!home.preview("quiet", &[]).contains("tokens a day"));
}

#[test]
fn requests_at_once_cannot_pass_it_whatever_the_server_reports() {
    let reports: [fn(u64) -> Value; 3] = [
        |most| json!({"prompt_tokens": 10, "completion_tokens": most}),
        |_| json!({"prompt_tokens": 0, "completion_tokens": 0}),
        |_| Value::Null,
    ];
    for usage in reports {
        let (home, _) = with_greedy(Some(400));
        home.model.say("ok");
        (0..12).for_each(|_| _ = home.model.then(at_full_length(usage)));
        let outcome = home.probed().value();
        assert_says(outcome[1].as_str().unwrap(), &["daily budget of 400"]);
        let allowed: u64 =
            home.model.requests()[1..].iter().map(|sent| sent.json()["max_tokens"].as_u64().unwrap()).sum();
        assert!((100..=400).contains(&allowed), "{allowed} tokens of answers were allowed");
    }
}

#[test]
fn requests_that_use_less_than_they_reserved_leave_room_for_the_others() {
    let (home, _) = with_greedy(Some(300));
    assert_eq!(home.probed().value()[0], 12);
    assert_eq!(home.json(&["usage"])["budgets"][0]["today"], 180);
}
