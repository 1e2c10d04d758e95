# One of Harbor's agents, with a model served by the Service `vllm` in the namespace `team`, where the job runs too.
# It needs the Harbor runner image.
apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  name: own-model
spec:
  tasks:
    - dataset: hello-world
  agents:
    - name: terminus-2
      model: Qwen/Qwen3-32B
      baseUrl: http://vllm.team.svc:8000/v1
      kwargs: {max_turns: 30}
  budget:
    trial: {tokens: 500000}
