"""One direction of one GRU layer with the reset before the recurrent product, and its backward pass.

    r, z = σ(W x + b + U h)        c = tanh(W_c x + b_c + U_c (r ⊙ h))        h' = z ⊙ h + (1 − z) ⊙ c

Only what depends on the previous step runs inside the loops. The input's projection, the gates' derivatives and the
weights' gradients are each one operation over all steps.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
_tanh_backward = torch.ops.aten.tanh_backward.grad_input


class ResetBeforeScan(torch.autograd.Function):
    """(steps, batch, features) to (steps, batch, hidden). Weights are stacked r, z, c, as in `torch.nn.GRU`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, initial: Tensor, w_input: Tensor, w_hidden: Tensor, bias: Tensor) -> Tensor:
        steps, batch, _ = inputs.shape
        size = initial.shape[1]
        flat = inputs.flatten(0, 1)
        gates = torch.addmm(bias[: 2 * size], flat, w_input[: 2 * size].T).view(steps, batch, 2 * size)
        candidates = torch.addmm(bias[2 * size :], flat, w_input[2 * size :].T).view(steps, batch, size)
        u_gates, u_candidate = (part.T.contiguous() for part in w_hidden.split(2 * size))
        states, kept = torch.empty_like(candidates), torch.empty_like(candidates)
        state = initial
        # Inference mode spares each small operation autograd's bookkeeping.
        with torch.inference_mode():
            for gate, r, z, candidate, reset_state, new_state in zip(
                gates, *gates.split(size, dim=2), candidates, kept, states, strict=True
            ):
                gate.addmm_(state, u_gates).sigmoid_()
                candidate.addmm_(torch.mul(r, state, out=reset_state), u_candidate).tanh_()
                state = torch.lerp(candidate, state, z, out=new_state)
        ctx.save_for_backward(flat, initial, w_input, w_hidden, gates, candidates, kept, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        flat, initial, w_input, w_hidden, gates, candidates, kept, states = ctx.saved_tensors
        steps, batch, size = states.shape
        resets, updates = gates.split(size, dim=2)
        u_gates, u_candidate = w_hidden.split(2 * size)

        # Each starts as the local derivative, and the loop multiplies in the gradient that arrives from later steps.
        d_gates = torch.empty_like(gates)
        d_resets, d_updates = d_gates.split(size, dim=2)
        d_resets[0], d_resets[1:] = initial, states[:-1]
        torch.sub(d_resets, candidates, out=d_updates)
        _sigmoid_backward(d_gates, gates, grad_input=d_gates)
        d_candidates = 1 - updates
        _tanh_backward(d_candidates, candidates, grad_input=d_candidates)

        d_state, d_kept = torch.zeros_like(initial), torch.empty_like(initial)
        with torch.inference_mode():
            by_step = zip(d_states, resets, updates, d_gates, d_resets, d_updates, d_candidates, strict=True)
            for d_output, r, z, d_gate, d_r, d_z, d_candidate in reversed(list(by_step)):
                d_state.add_(d_output)
                d_z.mul_(d_state)
                d_r.mul_(torch.mm(d_candidate.mul_(d_state), u_candidate, out=d_kept))
                d_state.mul_(z).addcmul_(d_kept, r).addmm_(d_gate, u_gates)

        d_gates, d_candidates = d_gates.flatten(0, 1), d_candidates.flatten(0, 1)
        d_inputs = None
        if ctx.needs_input_grad[0]:
            d_inputs = (d_gates @ w_input[: 2 * size]).addmm_(d_candidates, w_input[2 * size :])
            d_inputs = d_inputs.view(steps, batch, flat.shape[1])
        d_u_gates = (d_gates[batch:].T @ states[:-1].flatten(0, 1)).addmm_(d_gates[:batch].T, initial)
        d_w_hidden = torch.cat([d_u_gates, d_candidates.T @ kept.flatten(0, 1)])
        d_w_input = torch.cat([d_gates.T @ flat, d_candidates.T @ flat])
        return d_inputs, d_state, d_w_input, d_w_hidden, torch.cat([d_gates.sum(0), d_candidates.sum(0)])
