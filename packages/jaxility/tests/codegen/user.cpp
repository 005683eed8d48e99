// A plug-in, as a ROS 2 controller is, over an installed controller.
#include <Eigen/Core>
#include <cstdio>
#include <vector>

#include "cart.hpp"

using Status = cart_controller::Status;

template <class... Calls> static bool all(Status wanted, Calls... statuses) {
    return ((statuses == wanted) && ...);
}

// Writes the two inputs of a step and of its plan's second stage, and returns the line that failed.
extern "C" int act(double *found) {
    static cart_controller controller;
    Eigen::Matrix<double, 3, 2, Eigen::RowMajor> states;
    states << 0.5, 9, -0.25, 9, 9, 9;
    const auto x = states.col(0).head(2); // strided
    Eigen::Matrix2f Q;
    Q << 4, 1, 1, 2;
    const std::array<std::array<double, 2>, 2> R = {{{0.5, 0}, {0, 0.25}}};
    if (!all(Status::ok, controller.set_state_reference(std::vector<float>{2, 0}),
             controller.set_parameter<CART_PARAMETER_MASS>(3),
             controller.set_parameter<CART_PARAMETER_GEARS>(Eigen::Vector2d(1, 0.5)),
             controller.set_weights(Q, R),
             controller.set_input_bounds(-Eigen::Vector2d::Ones(), cart_controller::Input{1, 9}))) {
        return __LINE__;
    }
    Eigen::VectorXd unsized;
    cart_controller::Input u = {7, 7};
    if (!all(Status::bad_argument, controller.step(x, unsized), controller.step(states.col(0), u),
             controller.set_parameter<CART_PARAMETER_GEARS>(1.0),
             controller.set_weights(Eigen::Matrix3d::Identity(), R),
             controller.set_weights(Q, std::vector<std::vector<double>>{{1}, {0, 1}}),
             controller.set_state_reference(x, cart_controller::horizon + 1)) ||
        u[0] != 7) {
        return __LINE__;
    }
    static cart_controller copy = controller;
    Eigen::Map<Eigen::Vector4d> results(found);
    const Status stepped = copy.step(x, results.head<2>());
    return all(Status::ok, stepped, copy.get_predicted_input(1, results.tail(2))) ? 0 : __LINE__;
}
