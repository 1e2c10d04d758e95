apiVersion: v2
name: seatrial
description: Evaluates AI agents on tasks in the Harbor format
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
