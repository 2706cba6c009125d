//! A node's API over TCP, with a token.

use serde_json::Value;
use ureq::http::Request;

use super::Node;

pub(crate) struct Api {
    pub(crate) address: String,
    pub(crate) token: String,
}

impl Api {
    pub(crate) fn of(node: &Node) -> Self {
        Self { address: node.status("http"), token: node.sord("token create").text() }
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: &[u8]) -> (u16, String) {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address))
            .header("authorization", format!("Bearer {}", self.token));
        let mut response = match method {
            "GET" => config.new_agent().run(request.body(()).unwrap()),
            _ => config.new_agent().run(request.body(body).unwrap()),
        }
        .unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> String {
        let (status, body) = self.call("GET", path, b"");
        assert_eq!(status, 200, "{body}");
        body
    }

    pub(crate) fn post(&self, path: &str, body: &Value) -> Value {
        parse(&self.call("POST", path, body.to_string().as_bytes()).1)
    }
}
pub(crate) fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}"))
}
