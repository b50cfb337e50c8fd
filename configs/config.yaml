# Later files take precedence. A key that no file sets has the default declared in its dataclass.
defaults:
  - _self_
  - optional env: custom
  - optional learner: custom # an agent's file may override this to share a learner's presets
  - optional agent: custom
  - optional learner_env: ${learner}_${env}
  - optional preset: ${agent}_${env}

agent: {}
env: {}
