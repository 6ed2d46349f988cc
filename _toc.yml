format: jb-book
root: book/index
parts:
  - caption: "The paper: method"
    numbered: 1
    chapters:
      - file: book/principle
      - file: book/bound
      - file: book/naive
      - file: book/kernel
      - file: book/entropy
      - file: book/optimisation
  - caption: "The paper: experiment"
    numbered: 1
    chapters:
      - file: book/game
      - file: book/experiment
      - file: book/claims
      - file: book/baselines
  - caption: "Beyond the paper: harder tasks"
    numbered: 1
    chapters:
      - file: book/objectives
      - file: book/slope
      - file: book/benchmarks
  - caption: "Beyond the paper: logs and images"
    numbered: 1
    chapters:
      - file: book/own-data
      - file: book/stadium
  - caption: "Beyond the paper: learning while acting"
    numbered: 1
    chapters:
      - file: book/control
      - file: book/any-learner
      - file: book/when
  - caption: Reference
    numbered: 1
    chapters:
      - file: book/choices
      - file: book/rivals
      - file: book/cost
      - file: book/methods
      - file: book/teaching
  - caption: The package
    chapters:
      - file: book/api
      - file: book/limits
      - file: book/install
      - file: book/notation
      - file: book/modules
      - file: book/changelog
      - file: book/bibliography
