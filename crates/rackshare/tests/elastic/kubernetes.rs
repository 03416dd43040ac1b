//! A real API server, scheduler and controller manager, on loopback. The test stands in for the kubelets.

use crate::common::session::Session;
use crate::common::tools::{find, printed};
use crate::common::{User, eventually};
use crate::rig::{Controller, cluster, exchange, free_port, items, until, write_program};
use rackshare_elastic::connector::Settings;
use serde_json::{Value, json};
use std::process::Command;
use std::time::Duration;

const TOKEN: &str = "a-cluster-token";

struct Kubernetes {
    user: User,
    /// A program that has the kubeconfig.
    kubectl: String,
    _servers: Vec<Session>,
}

impl Kubernetes {
    fn start(user: &User) -> Self {
        let (programs, [etcd, peer, api]) = (find("kubernetes"), [(); 3].map(|()| free_port()));
        let start = |line: String| {
            let (program, flags) = line.split_once(' ').unwrap();
            Session::start(Command::new(programs.join(program)).args(flags.split_whitespace()).current_dir(&user.home))
        };
        user.write("tokens.csv", format!("{TOKEN},admin,1,system:masters\n"));
        user.write("accounts.key", printed(Command::new("openssl").args(["genrsa", "2048"])));
        let server =
            json!({"server": format!("https://127.0.0.1:{api}"), "certificate-authority": "certs/apiserver.crt"});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}], "users": [{"name": "test", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        user.write("kubeconfig", config.to_string());
        let mut servers = vec![
            start(format!(
                "etcd --data-dir etcd --listen-client-urls http://127.0.0.1:{etcd} --advertise-client-urls http://127.0.0.1:{etcd}
                --listen-peer-urls http://127.0.0.1:{peer}"
            )),
            start(format!(
                "kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1
                --secure-port {api} --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens.csv
                --anonymous-auth=false --service-account-issuer test --service-account-key-file accounts.key
                --service-account-signing-key-file accounts.key --disable-admission-plugins ServiceAccount,TaintNodesByCondition"
            )),
        ];
        let line = format!("exec {}/kubectl --kubeconfig kubeconfig --cache-dir cache \"$@\"", programs.display());
        let kubectl = write_program(user, "kubectl", &format!("#!/bin/sh\ncd {}\n{line}\n", user.home.display()));
        eventually("the API server is ready", 120, || {
            std::thread::sleep(Duration::from_secs(1));
            let answer = Command::new(&kubectl).args(["get", "--raw", "/readyz"]).output();
            answer.unwrap().status.success().then_some(())
        });
        let flags = "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false";
        servers.push(start(format!("kube-scheduler {flags}")));
        servers.push(start(format!("kube-controller-manager {flags} --controllers disruption,replicaset")));
        Self { user: user.clone(), kubectl, _servers: servers }
    }

    fn run(&self, line: &str) -> String {
        printed(Command::new(&self.kubectl).args(line.split(' ')))
    }

    fn create(&self, object: Value) {
        self.user.write("object.json", object.to_string());
        self.run("create --validate=false --filename object.json");
    }

    /// The node of each pod that has one, in order. Those pods are then reported as running.
    fn run_pods(&self) -> Vec<String> {
        let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        let pods = self.run("get pods --field-selector spec.nodeName!= --no-headers --output custom-columns=:.metadata.name,:.spec.nodeName,:.status.phase");
        let mut nodes = Vec::new();
        for pod in pods.lines().map(|line| Vec::from_iter(line.split_whitespace())) {
            if pod[2] == "Pending" {
                self.run(&format!("patch pod {} --subresource status --patch {status}", pod[0]));
            }
            nodes.push(pod[1].to_owned());
        }
        nodes.sort();
        nodes
    }
}

fn pod(cpu: &str) -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}});
    json!({"terminationGracePeriodSeconds": 0, "containers": [container]})
}

pub(crate) fn pending_pods_get_a_node_which_is_drained_within_their_budget() {
    let (_site, cloud, hpc) = exchange(3, "posted");
    cloud.ok("offer create idle --market spare --all --end +2d --price 1 --recall-notice 1h");
    let kubernetes = Kubernetes::start(&hpc);
    let status = json!({"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "9"}, "conditions": [{"type": "Ready", "status": "True"}]});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "NAME"}, "status": status});
    let script =
        format!("#!/bin/sh\necho '{node}' | sed s/NAME/$1/ | {} apply --validate=false -f -\n", kubernetes.kubectl);
    let settings = [
        format!("connector = {{ kind = 'kubernetes', command = ['{}'] }}", kubernetes.kubectl),
        format!("on_boot = ['{}']", write_program(&hpc, "kubelet", &script)),
    ];
    let selector = json!({"matchLabels": {"app": "web"}});
    let template = json!({"metadata": {"labels": selector["matchLabels"]}, "spec": pod("1500m")});
    kubernetes.create(json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"},
        "spec": {"replicas": 2, "selector": selector, "template": template},
    }));
    kubernetes.create(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"minAvailable": 2, "selector": selector},
    }));
    kubernetes.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "lone"}, "spec": pod("100m")}));
    let controller = Controller::start(&hpc, &cluster("web", &[&settings[0], &settings[1]]));
    until("the pods run", || kubernetes.run_pods() == ["n1"; 3]);

    cloud.ok("offer recall idle --node n1");
    controller.await_line("count n2 in");
    assert_eq!(kubernetes.run("get node n1 --output jsonpath={.spec.unschedulable}"), "true");
    assert_eq!(kubernetes.run_pods(), ["n1"; 3], "the budget allows no eviction");

    kubernetes.run(r#"patch poddisruptionbudget web --patch {"spec":{"minAvailable":1}}"#);
    until("the replicas have moved", || kubernetes.run_pods() == ["n1", "n2", "n2"]);
    assert_eq!(hpc.json("lease show elastic.web.1")["state"], "active", "a pod that nothing would make again keeps it");
    kubernetes.run(r#"patch pod lone --subresource status --patch {"status":{"phase":"Succeeded"}}"#);
    until("it is gone", || kubernetes.run("get nodes --output name") == "node/n2\n");
    assert_eq!(items(&hpc, "lease list").len(), 1);
    assert!(!controller.log().contains(TOKEN));
    controller.assert_untroubled();
    drop(controller);

    let settings: Settings =
        serde_json::from_value(json!({"kind": "kubernetes", "command": [kubernetes.kubectl]})).unwrap();
    let (connector, runtime) = (settings.open().unwrap(), tokio::runtime::Runtime::new().unwrap());
    runtime.block_on(connector.drain("n2")).unwrap();
    assert!(kubernetes.run_pods().contains(&"n2".into()), "the budget keeps a replica");
    runtime.block_on(connector.preempt("n2")).unwrap();
    assert!(!kubernetes.run_pods().contains(&"n2".into()));
}
