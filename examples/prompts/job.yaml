# Three prompts on one task directory, with one verifier: kubectl apply -f examples/prompts/job.yaml
apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  name: prompts
spec:
  tasks:
    - inline:
        name: greeting
        files:
          task.toml: |
            [environment]
            docker_image = "debian:bookworm-slim"
            network_mode = "no-network"
          instruction.md: Greet the world in /tmp/greeting.txt.
          tests/test.sh: |
            #!/bin/bash
            case "$(cat /tmp/greeting.txt)" in
              "Hello, world!") echo 1 ;;
              *world*) echo 0.5 ;;
              *) echo 0 ;;
            esac > /logs/verifier/reward.txt
  variants:
    - name: plain
    - name: exact
      instruction: "{{ instruction }}\n\nWrite exactly: Hello, world!"
    - name: vague
      instruction: Be friendly.
  agents:
    # A script that does as it is told and no more, so that this runs with no model. Put claude-code in its place.
    - name: literal
      command:
        - bash
        - -c
        - |
          prompt=$(cat)
          case "$prompt" in
            *"Write exactly: "*) echo "${prompt##*Write exactly: }" > /tmp/greeting.txt ;;
            *Greet*) echo "hi world" > /tmp/greeting.txt ;;
          esac
  attempts: 2
