//! Asking for JSON that fits a schema, in each protocol and of servers that refuse to be asked.

use demiurge_providers::{Error, Message, Provider, Reply};
use serde_json::{Map, Value, json};

use crate::server::*;

fn fruit() -> Value {
    json!({"type": "object", "properties": {"fruit": {"type": "string"}}, "required": ["fruit"]})
}

async fn ask(provider: &dyn Provider, schema: &Value) -> Result<Reply, Error> {
    provider.complete_json(request(&[Message::user("Name one.")], &Map::new()), schema, &|_| ()).await
}

#[tokio::test]
async fn each_protocol_is_sent_the_schema_in_its_own_field() {
    let server = Server::answering(|_, _| refusal(401, "no")).await;
    for provider in [server.openai(), server.responses(), server.anthropic()] {
        ask(&*provider, &fruit()).await.unwrap_err();
    }
    assert_eq!(server.count(), 3);
    assert_eq!(server.body(0)["response_format"]["json_schema"]["schema"], fruit());
    assert_eq!(
        server.body(1)["text"]["format"],
        json!({"type": "json_schema", "name": "answer", "schema": fruit(), "strict": false})
    );
    assert_eq!(server.body(2)["output_config"]["format"]["schema"]["additionalProperties"], false);

    // Closing this object would leave no answer that fits.
    ask(&*server.anthropic(), &json!({"type": "object", "required": ["fruit"]})).await.unwrap_err();
    assert!(server.body(3).get("output_config").is_none() && server.body(3)["system"].to_string().contains("fruit"));
}

#[tokio::test]
async fn a_server_that_refuses_a_format_is_asked_more_plainly_and_from_then_on() {
    for (taken, requests) in [(json!("json_object"), 2), (Value::Null, 3)] {
        let server = Server::answering(move |_, body| match body["response_format"]["type"] == taken {
            true => saying("{}"),
            false => refusal(400, "This response_format type is unavailable now"),
        })
        .await;
        let provider = server.openai();
        for more in 0..2 {
            assert_eq!(ask(&*provider, &fruit()).await.unwrap().text, "{}");
            assert_eq!(server.count(), requests + more);
        }
        let last = server.body(requests);
        assert!(last["messages"][0]["content"].as_str().unwrap().contains(&fruit().to_string()));
        assert_eq!(last["messages"][1], json!({"role": "user", "content": "Name one."}));
        assert!(last.get("tools").is_none());
    }
}

#[tokio::test]
async fn a_prompt_that_is_too_long_is_not_blamed_on_the_format() {
    let server = Server::answering(|_, _| refusal(400, "prompt is too long")).await;
    assert!(ask(&*server.openai(), &fruit()).await.unwrap_err().is_context_too_long());
    assert_eq!(server.count(), 1);
}
