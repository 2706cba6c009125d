//! Offers, counter-offers and agreements.

use serde_json::{Value, json};

use crate::harness::{Api, Lab, eventually, parse};

fn verdict_on<'a>(agreement: &'a Value, term: &str) -> &'a Value {
    &agreement["verdicts"].as_array().unwrap().iter().find(|it| it["term"] == term).unwrap()["verdict"]
}

#[test]
fn each_counter_offer_can_be_taken_as_it_is() {
    let lab = Lab::new();
    let a = lab.found("a", "--cores 0 --http 127.0.0.1:0");
    let _b = lab.join(&a, "b", "--cores 1");
    a.await_neighbours(1);
    let api = Api::of(&a);
    let template = parse(&api.get("/v1/template"));
    assert_eq!(
        (&template["most_cores"], &template["checkpointers"]),
        (&json!(1.0), &json!(["signal"]))
    );
    let usual =
        api.post("/v1/bids", &json!({ "runtime": 1000, "deadline": 1e6 }))["bids"][0]["finish_p50"]
            .as_f64()
            .unwrap();

    let cases = [
        ("deadline", json!({ "runtime": 1000, "deadline": 10 })),
        ("confidence", json!({ "runtime": 1000, "deadline": usual * 1.1, "confidence": 0.99 })),
        ("cores", json!({ "cores": 8 })),
    ];
    for (term, changes) in cases {
        let mut offer = template["offer"].clone();
        offer["command"] = json!(["sleep", "600"]);
        offer.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let answer = api.post("/v1/agreements", &offer);
        assert_eq!(answer["state"], "rejected", "{answer}");

        let counter =
            answer["counter_offers"].as_array().unwrap().iter().find(|it| it["term"] == term);
        let agreement =
            api.post("/v1/agreements", &counter.unwrap_or_else(|| panic!("{answer}"))["offer"]);
        assert_eq!(agreement["state"], "observed", "{agreement}");
        let path = format!("/v1/agreements/{}", agreement["id"].as_str().unwrap());
        api.post(&format!("{path}/terminate"), &json!({}));
        eventually("it is terminated", || parse(&api.get(&path))["state"] == "terminated");
    }
    a.sord("submit --runtime 1h --deadline 1m -- sleep 1").says(1, "--deadline ");
}

#[test]
fn an_agreement_is_renegotiated_and_in_the_end_says_who_was_at_fault() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let id =
        a.sord("submit --runtime 10m --deadline 10h --price 2.5 --penalty 7 -- sleep 600").text();
    a.sord("renegotiate --deadline 1s").arg(&id).says(1, "the terms stay as they were");
    let agreement = a.sord("renegotiate --json --deadline 20h --confidence 0.8").arg(&id).json();
    assert_eq!(
        (&agreement["terms"]["confidence"], &agreement["terms"]["revision"]),
        (&json!(0.8), &json!(2))
    );
    assert!(
        agreement["signatures"].as_array().unwrap().iter().map(|it| &it["verified"]).eq([
            true, true
        ]
        .map(Value::from)
        .iter())
    );

    let failed = a
        .sord("submit --runtime 1s --deadline 1h --price 1.25 --penalty 7")
        .script("exit 3")
        .text();
    a.sord("wait").arg(&failed).exits(3);
    let agreement = a.sord("agreement --json").arg(&failed).json();
    assert_eq!(agreement["state"], "complete");
    assert_eq!(
        [verdict_on(&agreement, "completion"), verdict_on(&agreement, "deadline")],
        ["application_failure", "kept"]
    );

    a.sord("revoke b").exits(0);
    a.await_state(&id, "lost");
    assert_eq!(
        verdict_on(&a.sord("agreement --json").arg(&id).json(), "deadline"),
        "provider_breach"
    );
    eventually("the accounts have both", || {
        let row = &a.sord("usage --json").json()[0];
        (&row["price"], &row["penalty"]) == (&json!(1.25), &json!(7.0))
    });
}
