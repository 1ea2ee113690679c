apiVersion: v2
name: nashduel
description: Certified Nash policies, Bradley–Terry diagnostics and alignment targets over REST
type: application
version: 0.2.0
appVersion: "0.2.0"
# The first version whose preStop hook can sleep by default.
kubeVersion: ">=1.30.0-0"
