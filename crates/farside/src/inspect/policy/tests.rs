use serde_json::{Value, from_value, json};

use super::*;

fn pod(namespace: &str, app: &str, ip: &str) -> Pod {
    let container = json!({"name": "a", "ports": [{"name": "web", "containerPort": 80}]});
    from_value(json!({
        "metadata": {"namespace": namespace, "labels": {"app": app}},
        "spec": {"containers": [container]}, "status": {"podIPs": [{"ip": ip}]},
    }))
    .unwrap()
}

/// Policies in the namespace `shop`, named by their place.
fn policies(specs: &[Value]) -> Policies {
    let policy = |(index, spec): (usize, _)| {
        let metadata = json!({"namespace": "shop", "name": index.to_string()});
        from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    };
    let namespaces =
        ["shop", "db"].map(|name| (name.into(), [("name".into(), name.into())].into()));
    Policies { all: specs.iter().enumerate().map(policy).collect(), namespaces: namespaces.into() }
}

#[test]
fn a_rule_allows_what_its_peers_and_ports_both_match() {
    let (client, server) = (pod("shop", "cart", "10.0.0.1"), pod("db", "sql", "10.0.1.1"));
    let (from, to) = (Party::Pod(&client), Party::Pod(&server));
    let (db, sql) =
        (json!({"matchLabels": {"name": "db"}}), json!({"matchLabels": {"app": "sql"}}));
    for (rule, is_allowed) in [
        (json!({}), true),
        (json!({"to": [{"namespaceSelector": db, "podSelector": sql}]}), true),
        (json!({"to": [{"podSelector": sql}]}), false),
        (json!({"to": [{"namespaceSelector": sql}]}), false),
        (json!({"to": [{"namespaceSelector": {}, "podSelector": db}]}), false),
        (json!({"to": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}), true),
        (json!({"to": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.1.0/24"]}}]}), false),
        (json!({"ports": [{"port": 70, "endPort": 80}]}), true),
        (json!({"ports": [{"port": 70}]}), false),
        (json!({"ports": [{"port": "web"}]}), true),
        (json!({"ports": [{"protocol": "TCP"}]}), true),
        (json!({"ports": [{"port": 80, "protocol": "UDP"}]}), false),
    ] {
        let deny = json!({"podSelector": {}, "policyTypes": ["Egress"]});
        let allow = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]});
        let blocking =
            policies(&[deny, allow]).blocking(Connection { from, to, protocol: "TCP", port: 80 });
        assert_eq!(blocking.as_deref(), (!is_allowed).then_some("shop/0, shop/1"), "{rule}");
    }
}

#[test]
fn a_policy_isolates_only_its_own_pods_in_its_own_directions() {
    let (cart, other) = (pod("shop", "cart", "10.0.0.1"), pod("shop", "other", "10.0.0.2"));
    let deny = json!({"podSelector": {"matchLabels": {"app": "cart"}}, "policyTypes": ["Ingress"]});
    let policies = policies(&[deny]);
    let is_blocked =
        |from, to| policies.blocking(Connection { from, to, protocol: "TCP", port: 80 }).is_some();
    assert!(is_blocked(Party::Outside(None), Party::Pod(&cart)));
    assert!(!is_blocked(Party::Pod(&cart), Party::Pod(&other)));
    assert!(!is_blocked(Party::Outside(None), Party::Pod(&pod("db", "cart", "10.0.1.1"))));
}
