likelihood:
  bao_cmb_sn: import_module('cosmology_example.dark_energy.likelihood').log_likelihood
params:
  H0:
    prior:
      min: 20
      max: 100
    ref:
      dist: norm
      loc: 66.0
      scale: 0.08499999999999999
    proposal: 0.16999999999999998
    latex: H_0
  ombh2:
    prior:
      min: 0.005
      max: 0.1
    ref:
      dist: norm
      loc: 0.0223
      scale: 1.3e-05
    proposal: 2.6e-05
    latex: \Omega_\mathrm{b} h^2
  omch2:
    prior:
      min: 0.001
      max: 0.99
    ref:
      dist: norm
      loc: 0.1195
      scale: 8.999999999999999e-05
    proposal: 0.00017999999999999998
    latex: \Omega_\mathrm{c} h^2
  w:
    prior:
      min: -3
      max: 1
    ref:
      dist: norm
      loc: -0.68
      scale: 0.009
    proposal: 0.018
    latex: w_0
  wa:
    prior:
      min: -3
      max: 2
    ref:
      dist: norm
      loc: -1.02
      scale: 0.03
    proposal: 0.06
    latex: w_a
  omegam:
    derived: 'lambda H0, ombh2, omch2: (ombh2 + omch2 + 0.06 / 93.14) / (H0 / 100)**2'
    latex: \Omega_\mathrm{m}
sampler:
  mcmc:
    seed: 1
    max_samples: 2500
    Rminus1_stop: 0
    learn_proposal_Rminus1_max: 100
    blocking:
    - - 2
      - - H0
        - ombh2
        - omch2
        - w
        - wa
    measure_speeds: false
output: w0wa
