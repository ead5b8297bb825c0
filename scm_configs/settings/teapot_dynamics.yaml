extends: position_sequence
description: Three positions that drive each other from step to step, with interventions on known targets (Lippe et al. 2022).
sequence: {steps: 4}
splits: {train: 4000, test: 1000}
