#pragma once

namespace titan {

// A visitor for std::visit, from one lambda per alternative.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace titan
