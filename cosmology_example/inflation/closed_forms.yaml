# Slow-roll models whose predictions have a closed form, to first order: n_s = 1 - 2 e1 - e2 and r = 16 e1, at N e-folds
# before e1 = 1. The potentials and their acronyms are those of ASPIC, the code of "Encyclopaedia Inflationaris"
# (Martin, Ringeval & Vennin, arXiv:1303.3787). The field x is in reduced Planck masses. The priors are our own choice.

# LFI: V = x^p
phi^2/3: N ~ uniform(50, 60); p = 2/3; n_s = 1 - (2*p + 4)/(4*N + p); r = 16*p/(4*N + p)
phi: N ~ uniform(50, 60); p = 1; n_s = 1 - (2*p + 4)/(4*N + p); r = 16*p/(4*N + p)
phi^4/3: N ~ uniform(50, 60); p = 4/3; n_s = 1 - (2*p + 4)/(4*N + p); r = 16*p/(4*N + p)
phi^2: N ~ uniform(50, 60); p = 2; n_s = 1 - (2*p + 4)/(4*N + p); r = 16*p/(4*N + p)
phi^3: N ~ uniform(50, 60); p = 3; n_s = 1 - (2*p + 4)/(4*N + p); r = 16*p/(4*N + p)
phi^4: N ~ uniform(50, 60); p = 4; n_s = 1 - (2*p + 4)/(4*N + p); r = 16*p/(4*N + p)

# PLI: V = exp(-alpha x)
power law: alpha ~ loguniform(0.01, 0.3); n_s = 1 - alpha**2; r = 8*alpha**2

# NI: V = 1 + cos(x/f), with y = sin(x/2f)^2
natural:
  - N ~ uniform(50, 60); f ~ loguniform(3, 100)
  - y = 2*f**2/(1 + 2*f**2) * exp(-N/f**2)
  - n_s = 1 - (1 + y)/(f**2*(1 - y)); r = 8*y/(f**2*(1 - y))

# SI and SAAI: V = (1 - 1/u)^2, with u = exp(sqrt(2/(3 alpha)) x). The nested logarithms solve u - log(u) = c.
Starobinsky:
  - N ~ uniform(50, 60)
  - c = 4*N/3 + 1 + 2/sqrt(3) - log(1 + 2/sqrt(3)); u = c + log(c + log(c + log(c)))
  - n_s = 1 - 8*(u + 1)/(3*(u - 1)**2); r = 64/(3*(u - 1)**2)
E-model:
  - N ~ uniform(50, 60); alpha ~ loguniform(0.01, 10)
  - c = 4*N/(3*alpha) + 1 + 2/sqrt(3*alpha) - log(1 + 2/sqrt(3*alpha)); u = c + log(c + log(c + log(c + log(c))))
  - n_s = 1 - 8*(u + 1)/(3*alpha*(u - 1)**2); r = 64/(3*alpha*(u - 1)**2)

# ESI: V = 1 - 1/u, with u = exp(q x)
exponential SUSY:
  - N ~ uniform(50, 60); q ~ loguniform(0.5, 10)
  - c = N*q**2 + 1 + q/sqrt(2) - log(1 + q/sqrt(2)); u = c + log(c + log(c + log(c)))
  - n_s = 1 - q**2*(2*u + 1)/(u - 1)**2; r = 8*q**2/(u - 1)**2

# SATI: V = tanh(x/sqrt(6 alpha))^(2n), with c = cosh(sqrt(2/(3 alpha)) x)
T-model, n = 1:
  - N ~ uniform(50, 60); alpha ~ loguniform(0.01, 10000)
  - c = 4*N/(3*alpha) + sqrt(1 + 4/(3*alpha))
  - n_s = 1 - 8*(c + 1)/(3*alpha*(c**2 - 1)); r = 64/(3*alpha*(c**2 - 1))
T-model, n = 2:
  - N ~ uniform(50, 60); alpha ~ loguniform(0.01, 10000)
  - c = 8*N/(3*alpha) + sqrt(1 + 16/(3*alpha))
  - n_s = 1 - 16*(c + 2)/(3*alpha*(c**2 - 1)); r = 256/(3*alpha*(c**2 - 1))
